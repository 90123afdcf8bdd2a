"""The cluster of `local up` outlives its parts and a reboot, and claims outlive every cluster."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from gpujob.local.linux import descendants
from tests.local.machine import Machine
from tests.local.support import is_running
from tests.support.commands import eventually

pytestmark = pytest.mark.usefixtures("programs")

SAVES_WHEN_STOPPED = """
import pathlib, signal, sys, time
def save(*_):
    time.sleep(1)
    pathlib.Path("/data/checkpoint").write_text("whole")
    sys.exit()
signal.signal(signal.SIGUSR1, save)
with open("/data/runs", "a") as runs:
    print("ran", file=runs)
time.sleep(600)
"""
TRAIN = ["--volume=data:/data", "--stop-signal=SIGUSR1", "--", "python", "train.py"]


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "train.py").write_text(SAVES_WHEN_STOPPED)
    with Machine(tmp_path) as machine:
        yield machine


def has_run(data, times):
    return lambda: (data / "runs").exists() and (data / "runs").read_text() == "ran\n" * times


def part(machine, name):
    for pid in machine.processes():
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if "bwrap" not in words[0] and name in (Path(words[0]).name, *words[1:]):
                return pid
    return None


@pytest.mark.slow
def test_nothing_is_lost_in_a_reboot_and_only_a_purge_deletes_a_claims_files(machine, tmp_path):
    data = machine.state / "claims" / "default" / "data"
    machine.up()
    machine.create_claim("data", storageClassName="fast")
    machine.gpujob("run", "-d", "--name=long", *TRAIN)
    machine.gpujob("run", "--name=done", "--", "echo", "a line")
    eventually(has_run(data, 1))

    machine.reboot()
    assert "jobs, claims and logs are kept" in machine.gpujob("local", "status", code=1)
    machine.up(cwd=machine.tmp)  # The job still finds its script.
    assert "] a line" in machine.gpujob("logs", "done")
    eventually(has_run(data, 2))
    assert machine.get("gj", "long")["status"]["retryCount"] == 0

    assert f"stay in {machine.state / 'claims'}" in machine.gpujob("local", "down")
    assert (data / "checkpoint").read_text() == "whole"

    machine.up()
    assert machine.kubectl("get", "gj", "-o=name") == ""
    assert machine.get("pvc", "data")["spec"]["storageClassName"] == "fast"
    machine.create_claim("data", storageClassName="fast")  # Its manifest still applies.
    assert "] whole" in machine.gpujob("run", "--volume=data:/d", "--", "cat", "/d/checkpoint")
    (data.parent / "added").mkdir()  # As a `run --local` does.
    eventually(lambda: "added" in machine.kubectl("get", "pvc"))

    machine.gpujob("local", "down", "--purge")
    assert [path.name for path in machine.state.iterdir()] == ["local.lock"]


@pytest.mark.slow
def test_ctrl_c_lets_a_local_run_save_and_leaves_only_its_claim_for_the_next(machine):
    data = machine.state / "claims" / "team" / "data"
    with machine.start("run", "--local", "-n", "team", "--image=mine", *TRAIN) as run:
        try:
            eventually(has_run(data, 1))
            processes = descendants(run.pid)
        finally:
            run.send_signal(signal.SIGINT)
        output = run.communicate()[0]
    assert run.returncode == 130
    assert f"The claim data is the folder {data}\n" in output
    assert "`image` is ignored" in output
    assert not any(word in output for word in ("Traceback", "Reattach"))
    eventually(lambda: not any(map(is_running, processes)))
    assert list(machine.tmp.iterdir()) == []
    read = ["--volume=data:/d", "--", "cat", "/d/checkpoint"]
    assert "] whole" in machine.gpujob("run", "--local", "-n", "team", *read)


@pytest.mark.slow
@pytest.mark.parametrize("removed", ["cluster", ""], ids=["its folder", "the state folder"])
def test_down_stops_a_cluster_whose_files_were_removed(machine, removed):
    machine.up()
    machine.gpujob("run", "-d", "--", "sh", "-c", "touch ran; sleep 600")
    eventually((machine.home / "ran").exists)
    processes = machine.remove_while_running(machine.state / removed)
    if removed:
        assert "its processes still run" in machine.gpujob("local", "status", code=1)
    assert "is down" in machine.gpujob("local", "down")
    assert not any(map(is_running, processes))


@pytest.mark.slow
def test_parts_restart_and_a_cluster_that_stops_goes_on_with_its_data(machine, tmp_path):
    (tmp_path / "asyncio.py").write_text("raise SystemExit('the user has a file of this name')")
    (tmp_path / "hello.sh").write_text("echo from the first folder")
    (mine := tmp_path / "mine").mkdir()
    (mine / "hello.sh").write_text("echo from mine")
    export = machine.gpujob("local", "up", "--nodes=2").splitlines()[-1]
    assert 'eval "$(gpujob local up)"' in machine.gpujob("list", code=1)
    assert machine.up(cwd=mine).splitlines()[-1] == export
    assert "commands here use it" in machine.gpujob("local", "status")
    assert "] from mine" in machine.gpujob("run", "--name=done", "--", "sh", "hello.sh", cwd=mine)

    script = "echo ran >> runs; exec sleep 600"
    attached = machine.start("run", "--name=long", "--", "sh", "-c", script, cwd=mine)
    eventually(has_run(mine, 1))
    for name in "etcd", "kube-apiserver", "gpujob.local.node":
        pid = eventually(lambda name=name: part(machine, name))
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not is_running(pid))
    eventually(has_run(mine, 2))
    assert "] from mine" in machine.gpujob("logs", "done")

    def has_given_up():
        if pid := part(machine, "kube-scheduler"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not machine.processes()

    eventually(has_given_up)
    assert "kube-scheduler keeps exiting" in attached.communicate(timeout=60)[0]
    for command in ["list"], ["local", "status"]:
        assert "kube-scheduler keeps exiting" in machine.gpujob(*command, code=1)

    assert machine.up().splitlines()[-1] == export
    assert "] from mine" in machine.gpujob("logs", "done")
    eventually(has_run(mine, 3))
