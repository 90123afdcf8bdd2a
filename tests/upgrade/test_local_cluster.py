"""A released local cluster moves to the state folder, with its jobs, logs and claims."""

import tempfile
from pathlib import Path

import pytest

from tests.local.machine import Machine
from tests.local.support import is_running
from tests.support.commands import documents, eventually, script
from tests.upgrade.releases import FIRST, SECOND

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("programs")]

DATA = {"volumes": [{"mountPath": "/data", "volumeClaimName": "data"}]}
WRITES = script("echo good > /data/model; echo a line", "done", **DATA)
RUNS = script(
    "trap 'echo saved > /data/checkpoint; exit' TERM; echo ran >> runs;"
    "until [ -e finish ]; do sleep 0.1; done; echo late > /data/late",
    "long",
    **DATA,
)


@pytest.fixture
def machine(request, tmp_path):
    """With the parameter "tmpfs", TMPDIR is on another file system than the state folder."""
    is_apart = getattr(request, "param", "") == "tmpfs"
    if is_apart and Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("/dev/shm is on the file system of the tests' folder")
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm" if is_apart else tmp_path) as tmp,
        Machine(tmp_path, Path(tmp)) as machine,
    ):
        yield machine


def start_released(machine, env, *, busy=False):
    machine.up(env=env)
    machine.create_claim("data")
    machine.kubectl("create", "-f-", stdin=documents(WRITES, *[RUNS] * busy))
    eventually(lambda: phase(machine, "done") == "Succeeded")
    eventually(lambda: runs(machine) == busy)


def phase(machine, job):
    return machine.get("gj", job).get("status", {}).get("phase")


def runs(machine):
    file = machine.home / "runs"
    return len(file.read_text().split()) if file.exists() else 0


def read_claim(machine, *files):
    return machine.gpujob("run", "--volume=data:/d", "--", "cat", *(f"/d/{name}" for name in files))


@pytest.mark.parametrize(
    ("commit", "is_up", "machine"),
    [(FIRST, True, "disk"), (SECOND, False, "tmpfs")],
    indirect=["machine"],
)
def test_up_moves_an_idle_cluster(machine, release, commit, is_up):
    start_released(machine, release(commit))
    if not is_up:
        machine.kill_everything()
    machine.gpujob("local", "up")
    assert "] a line" in machine.gpujob("logs", "done"), "with the KUBECONFIG of before"
    assert (machine.state / "claims" / "default" / "data" / "model").read_text() == "good\n"
    machine.reboot()
    machine.up()
    assert "] a line" in machine.gpujob("logs", "done")
    assert "] good" in read_claim(machine, "model")


def test_any_command_moves_a_busy_cluster_and_its_pods_run_on(machine, release):
    start_released(machine, release(SECOND), busy=True)
    machine.gpujob("local", "status")
    assert (machine.state / "cluster" / "etcd-data").exists()
    assert "runs an earlier release" in machine.up()
    assert "] good" in read_claim(machine, "model")
    (machine.home / "finish").touch()
    machine.gpujob("wait", "long")
    assert runs(machine) == 1

    (taken := machine.state / "claims" / "default" / "data").mkdir(parents=True)
    (taken / "model").write_text("from a `run --local` meanwhile")
    machine.reboot()
    assert "Two claims were named data" in machine.up()
    assert "] a line" in machine.gpujob("logs", "done")
    assert "] late" in read_claim(machine, "model", "late")
    models = {path.read_text() for path in taken.parent.glob("*/model")}
    assert models == {"good\n", "from a `run --local` meanwhile"}


@pytest.mark.parametrize("machine", ["tmpfs"], indirect=True)
def test_a_busy_cluster_that_must_be_copied_saves_first_and_goes_on(machine, release):
    start_released(machine, release(SECOND), busy=True)
    machine.up()
    eventually(lambda: runs(machine) == 2)
    status = machine.get("gj", "long")["status"]
    assert (status["retryCount"], status.get("disruptionCount", 0)) == (0, 0)
    assert "] saved" in read_claim(machine, "model", "checkpoint")
    assert all(path.is_symlink() for path in machine.tmp.iterdir())


@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_down_lets_pods_save_and_keeps_the_claims(machine, release, commit):
    start_released(machine, release(commit), busy=True)
    processes = machine.processes()
    assert "is down" in machine.gpujob("local", "down")
    assert not any(map(is_running, processes))
    assert list(machine.tmp.iterdir()) == []
    files = (machine.state / "claims" / "default" / "data").iterdir()
    assert {file.name: file.read_text() for file in files} == {
        "model": "good\n",
        "checkpoint": "saved\n",
    }


def test_down_stops_a_cluster_whose_folder_was_removed(machine, release):
    machine.up(env=release(SECOND))
    processes = machine.remove_while_running(Path(machine.env["KUBECONFIG"]).parent)
    assert "is down" in machine.gpujob("local", "down")
    assert not any(map(is_running, processes))
