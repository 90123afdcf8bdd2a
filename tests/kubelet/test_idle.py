"""`idleTimeout` on a box to work in: a restricted pod whose command sleeps, with no Python."""

import json
import time
from functools import partial

import pytest

from tests.kubelet.jobs import BUSYBOX
from tests.kubelet.terminal import Terminal, gpujob

pytestmark = pytest.mark.node

BOX = {
    "image": BUSYBOX,
    "command": ["sh", "-c", "trap exit TERM; echo ready; sleep 600 & wait"],
    "gpus": 0,
    "securityContext": {"runAsNonRoot": True, "runAsUser": 1234},
    "idleTimeout": "1h",
}
# It takes about a third of a core, which leaves the rest to other tests.
COUNT = "n=0; while [ $((n += 1)) -lt 30000 ]; do :; done; sleep 0.1"
WORK = f"(trap '' HUP; while :; do {COUNT}; done) > /dev/null 2>&1 < /dev/null & echo work=$!\n"


def test_a_box_is_suspended_once_its_session_and_its_work_are_over(node, jobs):
    jobs.restrict()
    run = partial(gpujob, node, jobs.namespace)

    def set_timeout(timeout):
        patch = json.dumps({"spec": {"idleTimeout": timeout}})
        jobs.kubectl("patch", "gj", "box", "--type=merge", "-p", patch)

    def answers():
        time.sleep(2)
        return jobs.logs("box").count("unusedSeconds")

    def outlast_two_questions():
        least = answers() + 2
        while answers() < least:
            pass
        assert jobs.phases("box")[-1] == "Running"

    jobs.apply("box", BOX)
    jobs.wait_until_ready("box")
    with Terminal(node, jobs.namespace, "exec", "-it", "box", "--", "sh") as shell:
        shell.expect("[$#] ")
        set_timeout("1s")
        outlast_two_questions()
        shell.type(WORK)
        work = shell.expect(r"work=(\d+)")[1]
    outlast_two_questions()
    assert run("logs", "box").stdout == "[worker-0] ready\n"
    run("exec", "box", "--", "sh", "-c", f"kill {work}")

    jobs.status_when("box", lambda status: status.get("phase") == "Aborted")
    sentence = "Suspended, because nobody used it and nothing computed for 1s"
    assert sentence in run("list").stdout
    (finding,) = json.loads(run("why", "box", "-o", "json").stdout)["findings"]
    assert finding["summary"] == f"{sentence}."
    set_timeout("1h")
    assert run("resume", "box").returncode == 0
    status = jobs.status_when("box", lambda s: (s.get("phase"), s.get("attempt")) == ("Running", 1))
    assert (status["retryCount"], status["attempts"][0]["reason"]) == (0, "Idle")
