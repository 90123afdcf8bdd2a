"""A cluster on a machine that forbids namespaces, where pods are plain processes."""

import json
import os
import re
import signal
import socket
import urllib.request
from pathlib import Path

import pytest

import gpujob
from tests.local.machine import Machine
from tests.local.support import is_running
from tests.support.commands import eventually, invoke
from tests.support.namespaces import without_namespaces

pytestmark = pytest.mark.slow

# Rank 0 listens on every address, as PyTorch does, and holds its port until the test has looked.
MEET = """
import os, pathlib, socket, time
name = os.environ["GPUJOB_NAME"]
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.socket()
    super(socket.socket, server).bind(("", address[1]))
    server.listen()
    print("met", server.accept()[0].recv(64).decode())
    time.sleep(600)
while True:
    try:
        socket.create_connection(address).sendall(name.encode())
        break
    except ConnectionRefusedError:
        time.sleep(0.05)
"""
RESTART = """
import os, pathlib, sys
scratch, count = pathlib.Path(os.environ["TMPDIR"], "left"), pathlib.Path(sys.argv[1], "count")
print(os.environ["GPUJOB_ATTEMPT"], scratch.exists(), open("made").read(), os.environ["TOKEN"])
scratch.touch()
if os.environ["GPUJOB_INDEX"] == "1" and not count.exists():
    count.touch()
    pathlib.Path(sys.argv[2]).touch()
    sys.exit(1)
"""
DAEMON = "(env -i setsid sh -c 'echo $$ > {0}.new; mv {0}.new {0}; exec sleep 600' >&- 2>&- &)"


@pytest.fixture(scope="module")
def machine(programs, tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("plain"), prefix=without_namespaces()) as machine:
        assert "as plain processes" in machine.up()
        yield machine


@pytest.fixture
def client(machine):
    with gpujob.Client(kubeconfig=machine.env["KUBECONFIG"]) as client:
        yield client


@pytest.fixture
def command(machine, monkeypatch):
    """Runs `gpujob` in this process, as the machine's user."""
    monkeypatch.setenv("XDG_STATE_HOME", machine.env["XDG_STATE_HOME"])
    return lambda *args: invoke(machine.env["KUBECONFIG"], *map(str, args))


def start(command, name, *words):
    started = command("run", "-d", f"--name={name}", "--image=ignored", *words)
    assert started.exit_code == 0, started.output
    return started


def printed(command, name, text):
    return eventually(lambda: text in (log := command("logs", name).stdout) and log)


def pid_in(path):
    eventually(path.exists)
    return int(path.read_text())


def test_status_and_run_say_which_kind_it_is_and_the_drill_is_refused(command):
    assert "as plain processes" in command("local", "status").stdout
    assert start(command, "kind", "--", "true").stderr.count("as plain processes") == 1
    drill = command("local", "disconnect", "local-0")
    assert (drill.exit_code, "no network of their own" in drill.stderr) == (1, True)


def test_jobs_that_ask_for_the_same_port_never_meet(command, client, tmp_path):
    for name in "ab":
        start(command, name, "--replicas=2", "--plugin=pytorch", "--", "python", "-c", MEET)
        (tmp_path / name).mkdir()
        (tmp_path / name / "index.html").write_text(name)
        serve = "python", "-m", "http.server", "8000", "-d", tmp_path / name
        start(command, f"web-{name}", "--", *serve)
    start(command, "silent", "--", "sleep", "600")
    for name in "ab":
        assert re.findall("met (.)", printed(command, name, "met")) == [name]
        printed(command, f"web-{name}", "Serving")
        with client.port_forward(f"web-{name}", 8000) as forward:
            assert (
                urllib.request.urlopen(f"http://127.0.0.1:{forward.local_port}").read()
                == name.encode()
            )
        fetch = "import urllib.request as u; print(u.urlopen('http://localhost:8000').read())"
        assert command("exec", f"web-{name}", "--", "python", "-c", fetch).stdout == f"b'{name}'\n"

    # Nor does a forwarded port lead to a server of the machine's.
    with (
        socket.create_server(("127.0.0.1", 0)) as stranger,
        client.port_forward("silent", stranger.getsockname()[1]) as forward,
        socket.create_connection(("127.0.0.1", forward.local_port), timeout=60) as connection,
    ):
        assert connection.recv(1) == b""
    stacks = json.loads(command("stacks", "a", "-o", "json").stdout)
    assert json.dumps(stacks).count("<module>") >= 1
    assert "serve_forever" not in json.dumps(stacks)
    command("delete", "a", "b", "web-a", "web-b", "silent")


def test_a_restart_in_place_has_code_setup_secrets_and_a_claim(
    command, machine, folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKEN", "hush")
    machine.create_claim("kept")
    data, shared = tmp_path / "new" / "data", Path(f"/dev/shm/test-{os.urandom(4).hex()}")
    flags = ["--code", folder({"train.py": RESTART}), "--setup", "printf here > made"]
    flags += ["--secret-env=TOKEN", f"--volume=kept:{data}", "--replicas=2"]
    flags += ["--restart-in-place", "--max-retry=1", "--image=ignored", "--name=again"]
    try:
        run = command("run", *flags, "--", "python", "train.py", data, shared)
        assert run.exit_code == 0, run.output
        assert "1 False here hush" in run.stdout
        assert "cannot restart in place" not in run.output
        assert shared.exists(), "the machine's /dev/shm is not the pod's to empty"
    finally:
        shared.unlink(missing_ok=True)
    assert (machine.state / "claims/default/kept/count").exists()
    eventually(lambda: not data.parent.exists())


def test_what_needs_a_mount_is_refused_by_run_and_by_the_node(command, machine, client, tmp_path):
    machine.create_claim("data")
    words = "--image=ignored", "--volume=data:/proc/sys/data", "--", "touch", tmp_path / "ran"
    refused = command("run", "--name=refused", *words)
    assert refused.exit_code == 1
    assert re.search("/proc/sys/data .* may not create. Mount it at", refused.stderr)
    assert "refused" not in machine.kubectl("get", "gpujobs")

    manifest = command("run", "--name=direct", "--dry-run", *words).stdout
    machine.kubectl("create", "-f-", stdin=manifest)
    eventually(lambda: machine.get("gpujob", "direct").get("status", {}).get("phase") == "Failed")
    assert "may not create. Mount it at" in command("why", "direct").stdout.replace("\n", " ")
    assert not (tmp_path / "ran").exists()


def test_no_process_outlives_its_pod(command, machine, tmp_path):
    """This one comes last, since it kills the cluster."""
    endings = "exit", "reaper", "cluster"
    for name in endings:
        script = f"{DAEMON.format(tmp_path / name)}; until [ -e $0 ]; do sleep 0.05; done"
        start(command, name, "--", "sh", "-c", script, tmp_path / f"end-{name}")
    daemons = {name: pid_in(tmp_path / name) for name in endings}
    command("exec", "exit", "--", "sh", "-c", DAEMON.format(tmp_path / "exec"))
    of_exec = pid_in(tmp_path / "exec")
    assert all(map(is_running, [*daemons.values(), of_exec]))

    (tmp_path / "end-exit").touch()
    eventually(lambda: not (is_running(daemons["exit"]) or is_running(of_exec)))
    reaper = command("exec", "reaper", "--", "printenv", "GPUJOB_CONTAINER_PID").stdout
    os.kill(int(reaper), signal.SIGKILL)
    eventually(lambda: not is_running(daemons["reaper"]))
    assert is_running(daemons["cluster"])
    processes = machine.processes()
    os.kill(processes[0], signal.SIGKILL)
    eventually(lambda: not any(map(is_running, processes)))
    assert daemons["cluster"] in processes
