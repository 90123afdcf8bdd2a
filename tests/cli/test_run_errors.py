"""Whatever is missing, the user gets one message and no traceback."""

import socket

import pytest

from gpujob.cli.printing.terminal import say
from tests.support.commands import copy_kubeconfig, documents, invoke, script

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


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
class TestEveryCommand:
    def test_a_missing_kubeconfig_is_named(self, tmp_path, command):
        missing = str(tmp_path / "none")
        assert missing in message_of(invoke(missing, "--kubeconfig", missing, *command))

    def test_a_cluster_out_of_reach_is_named(self, control_plane, tmp_path, command):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            server = f"https://127.0.0.1:{closed.getsockname()[1]}"
            config = copy_kubeconfig(control_plane.kubeconfig, tmp_path / "config", server=server)
            assert f"cannot reach the cluster at {server}" in message_of(invoke(config, *command))

    def test_a_user_who_lacks_permission_is_named(self, control_plane, tmp_path, command):
        config = copy_kubeconfig(control_plane.kubeconfig, tmp_path / "config", user="nobody")
        assert 'User "nobody" cannot' in message_of(invoke(config, *command))


def test_with_no_controller_run_says_so_and_how_to_start_one(unserved, monkeypatch):
    def say_and_delete(text):
        say(text)
        unserved.kubectl("delete", "gj", "job", "--ignore-not-found")

    monkeypatch.setattr("gpujob.sdk.jobs.narration._CONTROLLER_SECONDS", 0)
    monkeypatch.setattr("gpujob.cli.following.attach.say", say_and_delete)
    waiting, deleted = unserved.gpujob(*RUN).output.splitlines()
    assert "waiting for a controller" in waiting
    assert "`gpujob controller`" in waiting
    assert deleted == "job was deleted"


def test_a_missing_namespace_or_job_is_named(unserved):
    assert "no namespace nowhere" in message_of(unserved.gpujob("-n", "nowhere", *RUN))
    missing = message_of(unserved.gpujob("logs", "job"))
    assert f"no job job in the namespace {unserved.namespace}" in missing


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
def test_a_mistake_in_the_arguments_gets_one_message(tmp_path, args, code, words):
    assert words in message_of(invoke(tmp_path / "none", "run", *args.split()), code)
