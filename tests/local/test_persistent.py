"""The cluster of `local up` outlives its parts, and never loses a job, a claim or a log."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpujob.local import folders
from tests.local.support import descendants, is_running, wait_until

pytestmark = pytest.mark.usefixtures("programs")

# A record and a folder as the first release left them.
RELEASED_RECORD = '{{"format":1,"folder":"{}","workdir":"/old","nodes":2,"gpusPerNode":null}}'


@pytest.fixture
def gpujob(tmp_path):
    (tmp_path / "tmp").mkdir()
    env = os.environ | {
        "TMPDIR": str(tmp_path / "tmp"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
        "KUBECONFIG": str(tmp_path / "none"),
    }

    def run(*args, cwd=tmp_path, wait=True):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, "-P", "-m", "gpujob", *args]
        process = subprocess.Popen(command, cwd=cwd, env=env, **pipes)
        return process.communicate(timeout=120)[0] if wait else process

    run.env = env
    yield run
    run("local", "down")


def part(folder, name):
    for pid in descendants(folders.daemon_of(folder) or os.getpid()):
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if "bwrap" not in words[0] and name in (Path(words[0]).name, *words[1:]):
                return pid
    return None


def kill(folder, name):
    wait_until(lambda: part(folder, name))
    os.kill(pid := part(folder, name), signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


@pytest.mark.slow
def test_parts_restart_and_a_cluster_that_stops_goes_on_with_its_data(gpujob, tmp_path):
    (tmp_path / "asyncio.py").write_text("raise SystemExit('the user has a file of this name')")
    (tmp_path / "hello.sh").write_text("echo from the first folder")
    (mine := tmp_path / "mine").mkdir()
    (mine / "hello.sh").write_text("echo from mine")
    export = gpujob("local", "up", "--nodes=2").splitlines()[-1]
    assert 'eval "$(gpujob local up)"' in gpujob("list")
    assert gpujob("local", "up", cwd=mine).splitlines()[-1] == export
    gpujob.env["KUBECONFIG"] = export.partition("=")[2]
    assert "commands here use it" in gpujob("local", "status")
    folder = Path(gpujob.env["KUBECONFIG"]).parent
    assert "] from mine" in gpujob("run", "--name=done", "--", "sh", "hello.sh", cwd=mine)

    script = "echo ran >> runs; exec sleep 600"
    attached = gpujob("run", "--name=long", "--", "sh", "-c", script, cwd=mine, wait=False)
    wait_until((mine / "runs").exists)
    for name in "etcd", "kube-apiserver", "gpujob.local.node":
        kill(folder, name)
    wait_until(lambda: len((mine / "runs").read_text().split()) == 2)
    assert "] from mine" in gpujob("logs", "done")

    while folders.daemon_of(folder):
        if pid := part(folder, "kube-scheduler"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    for said in attached.communicate(timeout=60)[0], gpujob("list"), gpujob("local", "status"):
        assert "kube-scheduler keeps exiting" in said

    assert gpujob("local", "up").splitlines()[-1] == export
    assert "] from mine" in gpujob("logs", "done")
    wait_until(lambda: len((mine / "runs").read_text().split()) == 3)
    assert "is down" in gpujob("local", "down")
    assert not folder.exists()


def test_what_the_first_release_left_is_understood(gpujob, tmp_path):
    (folder := tmp_path / "tmp" / "gpujob-local-old").mkdir()
    (folder / "supervisor.pid").write_text("1")
    (record := tmp_path / "state" / "gpujob" / "local.json").parent.mkdir(parents=True)
    record.write_text(RELEASED_RECORD.format(folder))
    assert "has stopped" in gpujob("local", "status")
    gpujob("local", "down")
    assert (folder.exists(), record.exists()) == (False, False)
