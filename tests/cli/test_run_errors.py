"""Whatever is missing, the user gets one message and no traceback."""

import socket

import pytest

from tests.support.commands import User, copy_kubeconfig, documents, invoke, script
from tests.support.control_plane import start_control_plane
from tests.support.stage import install_crd

RUN = ("run", "--name=job", "--image=busybox:1.37", "--", "true")
COMMANDS = [
    RUN,
    ("watch",),
    ("logs", "job"),
    ("wait", "job"),
    ("suspend", "job"),
    ("delete", "-lx"),
]


def message_of(result, code=1):
    assert (result.exit_code, result.stdout) == (code, "")
    [message] = [line for line in result.stderr.splitlines() if code == 1 or "Error" in line]
    return message


@pytest.fixture(scope="module")
def bare_cluster(tmp_path_factory):
    with start_control_plane(tmp_path_factory.mktemp("bare")) as cluster:
        yield cluster


@pytest.fixture
def user(control_plane, tmp_path):
    """No controller serves this namespace."""
    install_crd(control_plane)
    with User(control_plane, tmp_path) as user:
        yield user


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
class TestEveryCommand:
    def test_no_kubeconfig(self, tmp_path, command):
        missing = str(tmp_path / "none")
        assert missing in message_of(invoke(missing, "--kubeconfig", missing, *command))

    def test_no_cluster(self, bare_cluster, tmp_path, command):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            server = f"https://127.0.0.1:{closed.getsockname()[1]}"
            config = copy_kubeconfig(bare_cluster.kubeconfig, tmp_path / "config", server=server)
            assert f"cannot reach the cluster at {server}" in message_of(invoke(config, *command))

    def test_no_crd(self, bare_cluster, command):
        message = message_of(invoke(bare_cluster.kubeconfig, *command))
        assert "`gpujob crd | kubectl apply -f -`" in message

    def test_no_permission(self, bare_cluster, tmp_path, command):
        config = copy_kubeconfig(bare_cluster.kubeconfig, tmp_path / "config", user="nobody")
        assert 'User "nobody" cannot' in message_of(invoke(config, *command))


def test_no_controller(user):
    with user.start(*RUN) as run:
        assert "`gpujob controller`" in run.expect("waiting for a controller")
    assert len(run.lines) == 1


def test_no_namespace_and_no_job(user):
    assert "no namespace nowhere" in message_of(user.gpujob("-n", "nowhere", *RUN))
    assert f"no job job in the namespace {user.namespace}" in message_of(user.gpujob("logs", "job"))


def test_a_bad_file_is_found_before_any_cluster_is_needed(tmp_path):
    job = documents(script("true", replica=2))
    message = message_of(invoke(tmp_path / "none", "run", "--local", "-f-", stdin=job))
    assert "spec.replica: unknown field; did you mean replicas?" in message


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        ("", 2, "Give a file with -f, or a command"),
        ("--local", 2, "Give a file with -f, or a command"),
        ("-- true", 2, "needs --image"),
        ("-f job.yaml --gpus 0", 2, "cannot go with --gpus"),
        ("-f job.yaml -- true", 2, "cannot go with a command"),
        ("--local --detach -- true", 2, "gpujob local up"),
        ("--local --context prod -- true", 2, "makes its own cluster"),
        ("--image i --nodes 2 -- true", 2, "need --local"),
        ("--image i -o json -- true", 2, "needs --detach"),
        ("--local --env LANG -- true", 2, "NAME=VALUE"),
        ("--local --plugin pytorch=' -- true", 2, "No closing quotation"),
        ("--local --plugin pytorh -- true", 1, "did you mean pytorch?"),
        ("--local --name Train -- true", 1, "metadata.name"),
        ("--local -- echo \udcff", 1, "not valid UTF-8"),
        ("--local --replicas 2 --gpus 1 --gpus-per-node 1 -- true", 1, "can never be placed"),
    ],
    ids=ascii,
)
def test_mistakes_in_the_arguments(tmp_path, args, code, words):
    assert words in message_of(invoke(tmp_path / "none", "run", *args.split()), code)
