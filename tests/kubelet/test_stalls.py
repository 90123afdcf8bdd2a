"""Hang detection, which rests on the node's answer to `tailLines=1&timestamps=true`."""

import pytest

from tests.kubelet.jobs import shell, task
from tests.kubelet.real import images

pytestmark = pytest.mark.node


def test_only_the_job_that_has_fallen_silent_is_stalled(jobs):
    # One pod that talks keeps its job alive.
    hang = "trap 'exit 143' TERM; echo step 1; while :; do sleep 1; done"
    talk = "for step in $(seq 16); do echo step $step; sleep 1; done"
    quiet = "echo step 1; sleep 15"
    limit = {"stallTimeout": "6s", "maxRetry": 0}
    jobs.apply("hung", limit | {"tasks": [task("worker", shell("main", hang))]})
    tasks = [task("quiet", shell("main", quiet)), task("talker", shell("main", talk))]
    jobs.apply("busy", limit | {"tasks": tasks})

    hung = jobs.final_status("hung")
    assert (hung["phase"], [cause["reason"] for cause in hung["failures"]]) == (
        "Failed",
        ["Stalled"],
    )
    busy = jobs.final_status("busy")
    assert (busy["phase"], busy["attempt"], busy.get("failures", [])) == ("Succeeded", 0, [])


def test_a_hung_rank_is_named_and_gets_its_stop_signal(node, jobs):
    node.load("example/python:1", images.python())
    script = "import signal, sys, time\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(9))\n"
    script += "print('step 1'); time.sleep(600)"
    spec = {"image": "example/python:1", "command": ["python", "-c", script], "gpus": 0}
    jobs.apply("job", spec | {"stallTimeout": "10s", "maxRetry": 0, "stop": {"signal": "SIGUSR1"}})
    (failure,) = jobs.final_status("job")["failures"]
    assert failure["hang"]["at"] == {"file": "<string>", "line": 3, "function": "<module>"}
    ended = jobs.pods.wait("job", lambda pod: pod["status"].get("phase") == "Failed")
    assert ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 9
