"""exec, port-forward and cp, from the SDK and the command line."""

import asyncio
import os
import random
import shutil
import socket
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpujob
from gpujob.kube import Forbidden
from gpujob.sdk.remote.ranks import Rank
from tests.support.commands import SCRIPTS, User, environment, eventually, script

# Says which pod it is, then echoes. Only the pod's own loopback reaches it.
ECHO = """
import os, socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(f"{os.environ['RANK']} {born}\\n".encode())
        while data := self.request.recv(65536):
            self.request.sendall(data)
born = os.urandom(4).hex()
socketserver.ThreadingTCPServer.request_queue_size = 128
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo)
open(os.environ["TMPDIR"] + "/listening", "w").close()
server.serve_forever()
"""
LISTENING = ["sh", "-c", "until [ -e $TMPDIR/listening ]; do sleep 0.05; done"]


def start_echo(client, name):
    job = gpujob.job(["python", "-c", ECHO], name=name, replicas=2, gpus=0, plugins=["pytorch"])
    client.wait(client.submit(job), until="Running")
    eventually(lambda: all(each.exit_code == 0 for each in client.exec_all(name, LISTENING)))


@pytest.fixture(scope="module")
def user(local_cluster, tmp_path_factory):
    with User(local_cluster, tmp_path_factory.mktemp("remote")) as user:
        yield user


@pytest.fixture(scope="module")
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        start_echo(client, "job")
        yield client


def scratch(client, rank):
    """A folder of the rank's own."""
    return client.exec("job", ["printenv", "TMPDIR"], rank=rank).stdout.decode().strip()


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    with connection:
        return connection.makefile("rwb")


def test_exec_gives_the_ranks_output_and_exit_code(client):
    command = ["sh", "-c", "echo $RANK; cat >&2; exit 7"]
    result = client.exec("job", command, rank=1, stdin=b"\0\xff")
    assert (result.exit_code, result.stdout, result.stderr) == (7, b"1\n", b"\0\xff")
    assert client.exec("job", command, stdin=b"").stdout == b"0\n"


def test_a_command_need_not_read_its_input(client):
    assert client.exec("job", ["head", "-c1"], stdin=b"x" * 20_000_000).stdout == b"x"


def test_trouble_on_one_rank_spares_the_others(client):
    client.exec("job", ["sh", "-c", "ln -s /bin/echo $VIRTUAL_ENV/bin/says"], rank=1)
    lacking, having = client.exec_all("job", ["says", "up"])
    assert (having.rank.number, having.exit_code, having.stdout) == (1, 0, b"up\n")
    assert (lacking.rank.number, lacking.exit_code) == (0, None)
    assert str(lacking.error) == 'exec: "says": executable file not found in $PATH'


def test_a_command_can_time_out(client):
    with pytest.raises(gpujob.WaitTimeout, match=r"on worker-0 did not end within 0\.1 s"):
        client.exec("job", ["sleep", "600"], timeout=0.1)


def test_all_prefixes_whole_lines_and_fails_if_a_rank_does(client, user):
    text = "printf a; sleep 0.1; printf 'b\\nc'; exit $((RANK * 5))"
    result = user.gpujob("exec", "job", "--all", "--", "sh", "-c", text)
    assert sorted(result.stdout.splitlines()) == [
        f"[worker-{rank}] {line}" for rank in (0, 1) for line in ("ab", "c")
    ]
    assert (result.exit_code, result.stderr) == (5, "[worker-1] exit code 5\n")


def test_the_command_line_passes_bytes_through(client, user):
    command = [SCRIPTS / "gpujob", "exec", "job", "-i", "--", "sh", "-c", "cat; exit 4"]
    data = random.Random(0).randbytes(1_000_000)
    result = subprocess.run(
        command, env=environment(user.kubeconfig), input=data, capture_output=True
    )
    assert (result.returncode, result.stderr, result.stdout == data) == (4, b"", True)


def test_a_terminal_resizes_and_takes_ctrl_c(client):
    seen = bytearray()

    async def until(text):
        while text not in seen:
            await asyncio.sleep(0.01)

    async def sizes():
        yield os.terminal_size((100, 30))
        await until(b"30 100")
        yield os.terminal_size((61, 17))

    async def keys():
        await until(b"17 61")
        yield b"\x03"

    result = client.exec(
        "job",
        ["sh", "-c", "tty; while :; do stty size; sleep 0.05; done"],
        stdin=keys(),
        tty=sizes(),
        on_output=lambda _rank, _stream, data: seen.extend(data),
        timeout=60,
    )
    assert (result.exit_code, seen[:9]) == (130, b"/dev/pts/")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("exec job --rank 2 -- true", "job has no rank 2, only 0 to 1"),
        ("exec job --task ps -- true", "there is no task ps, only worker"),
        ("exec job -c side -- true", "rank 0 has no running container side"),
        ("exec job -- nonesuch", 'exec: "nonesuch": executable file not found'),
        ("exec job --all -i -- true", "-i and -t are for one rank"),
        ("port-forward job 70000", "a port is a number from 1 to 65535"),
        ("port-forward job http", "'http' is not a port"),
        ("cp a b", "one end of a copy must be JOB:PATH"),
        ("cp job:/run/absent .", "worker-0 has no file or folder /run/absent"),
        ("cp job:/etc/passwd /absent/file", "there is no folder /absent"),
        ("cp job:/etc/passwd /proc/file", "cannot copy /proc/file: "),
        ("cp ./absent job:/run", "there is no file or folder ./absent"),
        ("cp /etc/passwd job:/run/absent/file", "worker-0 has no folder /run/absent"),
        ("cp /etc/passwd job:/proc", "the copy failed on worker-0: mkdir: "),
    ],
)
def test_mistakes_are_named(client, user, arguments, message):
    result = user.gpujob(*arguments.split())
    assert result.exit_code != 0
    assert message in result.stderr


def test_a_rank_that_is_not_running_is_explained(client):
    client.wait(client.submit(script("true", "over")))
    with pytest.raises(gpujob.RankNotRunning, match="rank 0 is not running; over is Succeeded"):
        client.exec("over", ["true"])
    with pytest.raises(gpujob.RankNotRunning, match="no rank is running; over is Succeeded"):
        client.exec_all("over", ["true"])


def test_a_pod_that_goes_after_its_rank_was_looked_up_is_not_running(client, monkeypatch, tmp_path):
    ranks = [Rank("worker", 0, 0, "deleted-worker-0", "main")]
    monkeypatch.setattr("gpujob.sdk.remote.ranks.ranks_of", lambda *_: ranks)
    with pytest.raises(gpujob.RankNotRunning, match="its pod has just been deleted"):
        client.exec("job", ["true"])
    with pytest.raises(gpujob.RankNotRunning, match="its pod has just been deleted"):
        client.cp(tmp_path, "job:/tmp")
    assert [type(each.error) for each in client.exec_all("job", ["true"])] == [
        gpujob.RankNotRunning
    ]


def test_missing_rights_are_named(client, user):
    user.kubectl("create", "role", "look", "--verb=get,list,watch", "--resource=gpujobs,pods")
    user.kubectl("create", "rolebinding", "look", "--role=look", "--user=guest")
    with gpujob.Client(kubeconfig=user.through(user.kubeconfig, user="guest")) as guest:
        with pytest.raises(Forbidden, match="needs the verbs get and create on pods/exec"):
            guest.exec_all("job", ["true"])
        with (
            pytest.raises(Forbidden, match="get and create on pods/portforward"),
            guest.port_forward("job", 7000),
        ):
            pass


def test_many_connections_are_forwarded_at_once(client):
    def converse(connection):
        with connection:
            data = os.urandom(100_000)
            connection.write(data)
            connection.flush()
            return connection.readline()[:1], connection.read(len(data)) == data

    with client.port_forward("job", 7000, rank=1) as forward, ThreadPoolExecutor(8) as threads:
        assert forward.address == "127.0.0.1"
        connections = [connect(forward.local_port) for _ in range(40)]
        assert list(threads.map(converse, connections)) == [(b"1", True)] * 40
        with (
            pytest.raises(gpujob.JobError, match="Address already in use"),
            client.port_forward("job", 7000, local_port=forward.local_port),
        ):
            pass


def test_a_client_that_has_finished_sending_gets_its_answer(client):
    with (
        client.port_forward("job", 7000) as forward,
        socket.create_connection(("127.0.0.1", forward.local_port), timeout=60) as connection,
        connection.makefile("rb") as answer,
    ):
        connection.sendall(b"question\n")
        connection.shutdown(socket.SHUT_WR)
        assert [answer.readline(), answer.readline()][1] == b"question\n"


def test_a_forward_follows_its_rank_until_the_job_ends(client, user):
    def greeting():
        with connect(port) as connection:
            return connection.readline().split()

    start_echo(client, "moving")
    with user.start("port-forward", "moving", ":7000", ":7001", "--rank=1") as forward:
        port, unused = (
            int(forward.expect(f" -> worker-1:{remote}").split()[2].rpartition(":")[2])
            for remote in (7000, 7001)
        )
        with connect(unused) as connection:
            assert connection.read() == b""
        forward.expect("nothing in the pod listens on port 7001")
        before = greeting()
        client.restart("moving")
        after = eventually(lambda: (now := greeting()) != before and now)
        assert before[0] == after[0] == b"1"
        client.terminate("moving")
        forward.expect("moving is Terminated")
        assert forward.finish() == 0


def contents(folder):
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
            path.lstat().st_mode & 0o100,
        )
        for path in folder.rglob("*")
    }


def test_a_folder_comes_back_as_it_went(client, tmp_path):
    source = tmp_path / "-my $(code)"
    (source / "empty").mkdir(parents=True)
    for name in "naïve file", "a\\tb", "-rf", "long" * 50, os.fsdecode(b"\xff"):
        (source / name).write_bytes(os.fsencode(name))
    (source / "-rf").chmod(0o755)
    (source / "link").symlink_to("naïve file")
    (source / "twin").hardlink_to(source / "-rf")

    there = f"job:{scratch(client, 1)}"
    client.cp(source, there, rank=1)
    assert client.exec("job", ["test", "-e", f"{scratch(client, 0)}/{source.name}"]).exit_code == 1
    for _ in range(2):
        client.cp(f"{there}/{source.name}/.", tmp_path / "back", rank=1)
        assert contents(tmp_path / "back") == contents(source)

    client.cp(f"{there}/{source.name}/a\\tb", f"{tmp_path}/new/", rank=1)
    client.cp(f"{there}/{source.name}/link", tmp_path / "new/followed", rank=1)
    assert contents(tmp_path / "new") == {
        "a\\tb": (b"a\\tb", 0),
        "followed": ("naïve file".encode(), 0),
    }


def test_a_large_file_takes_little_memory(client, tmp_path):
    size, steps = 64 * 2**20, []
    (tmp_path / "weights").write_bytes(random.Random(0).randbytes(2**20) * 64)
    there = f"job:{scratch(client, 0)}/big"
    tracemalloc.start()
    try:
        client.cp(tmp_path / "weights", there, on_progress=lambda *s: steps.append(s))
        client.cp(there, tmp_path / "back")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 4
    assert (tmp_path / "back").read_bytes() == (tmp_path / "weights").read_bytes()
    assert steps[0][0] < steps[0][1] == size <= steps[-1][0]


def test_an_image_without_tar_is_told_so(client, tmp_path):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    bare = gpujob.job([shutil.which("sleep"), "600"], gpus=0, env={"PATH": str(tmp_path)})
    job = client.wait(client.submit(bare), until="Running")
    with pytest.raises(gpujob.JobError, match="the image of worker-0 has no tar"):
        client.cp(f"{job.name}:/etc/hosts", tmp_path)
