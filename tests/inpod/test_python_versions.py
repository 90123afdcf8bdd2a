"""The bootstrap, the hook and the supervisor on the oldest and the newest Python."""

import signal
import subprocess

import pytest

from gpujob.inpod.launch import Launch
from tests.inpod.attempts import SAY, facts
from tests.inpod.pods import BOOTSTRAP, until
from tests.support.operator_tools import installed

pytestmark = pytest.mark.slow

HOOK = str(BOOTSTRAP.with_name("hook"))
SCRIPT = f"""{SAY}
import os, signal, sys, time
was_warm = "ahead" in sys.modules
os.environ["MODE"] = "own"
import ahead
say(ahead.MODE, was_warm, os.environ["MADE"], open("cfg").read(), "gpujob_hook" in sys.modules)
open("cfg", "a").write("spoilt")
if os.environ["GPUJOB_ATTEMPT"] != "2":
    sys.exit(1)
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
print("waiting")
time.sleep(600)
"""


def python_of(package):
    return str(installed(package) / "bin/python")


@pytest.mark.parametrize("package", ["python=3.9", "python"], ids=["oldest", "newest"])
def test_a_pod_sets_up_restarts_warm_and_stops(start_pod, tmp_path, package):
    files = {"train.py": SCRIPT, "ahead.py": "import os\nMODE = os.getenv('MODE')"}
    pod = start_pod(
        files,
        *(python_of(package), "-W", "error", "train.py"),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        setup="printf set > cfg; export MADE=made",
        hook=HOOK,
        preload=["ahead"],
        own_folders=[str(tmp_path / "code")],
        stop_signal="SIGUSR1",
        stop_grace_seconds=30,
    )
    assert [facts(pod, n) for n in range(2)] == [
        [["own", n > 0, "made", "set", True]] for n in (0, 1)
    ]
    pod.order(2)
    until(lambda: "waiting" in pod.log)
    pod.process.send_signal(signal.SIGTERM)
    assert pod.process.wait() == 7
    assert not [line for line in pod.log.splitlines() if "inpod" in line]


@pytest.mark.parametrize("package", ["python=2.7", "python=3.8"])
def test_an_older_python_runs_the_command_with_no_supervisor_or_says_that_it_cannot(
    tmp_path, package
):
    def run(**fields):
        log = tmp_path / "termination-log"
        launch = Launch(hook=HOOK, is_supervised=True, termination_log=str(log), **fields)
        python = python_of(package)
        command = [python, "-E", "-s", "-S", BOOTSTRAP, python, "-B", "-c", "print('ran')"]
        ran = subprocess.run(command, env=launch.variables(), capture_output=True, text=True)
        return ran.returncode, ran.stdout, log.exists() and log.read_text()

    assert run() == (0, "ran\n", False)
    assert run(order_file="order") == (1, "", "gpujob: failed_step=python\n")
