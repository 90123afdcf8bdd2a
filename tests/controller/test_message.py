"""When a job has a message, and what it says."""

import json
from datetime import UTC, datetime

from gpujob.api.facts.history import record_of
from gpujob.api.facts.milestones import latest_milestone
from gpujob.api.reasons.cause import Cause
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import Failure, Phase, Status
from gpujob.controller.message import message_body

EXCEPTION = "ValueError: <!channel> & <http://example.com|click> \x1b[31m{{x}}"


def job(phase, restarts=0, notify="team", reason="PodFailed"):
    now, env = datetime.now(UTC), ({"name": "TOKEN", "value": "typed-in"},)
    failure = Failure(restarts, "Error", now, "train", "", 1, "log-line", exception=EXCEPTION)
    status = Status(
        *(phase, restarts, restarts, 0, 1, 1),
        reason=reason,
        cause=Cause(reason, restarts, pod="train"),
        failures=(failure,),
    )
    spec = Spec(image="i", gpus=1, env=env, notify=notify)
    return GpuJob(metadata=Metadata("train", namespace="a", uid="u"), spec=spec, status=status)


def test_a_job_that_keeps_failing_has_ever_fewer_messages():
    milestones = [latest_milestone(job(Phase.RUNNING, restarts)) for restarts in range(30)]
    assert [n for n in range(1, 30) if milestones[n] != milestones[n - 1]] == [3, 6, 12, 24]
    assert latest_milestone(job(Phase.RUNNING, 3, notify=None)) is None
    body = message_body("id", record_of(job(Phase.RESTARTING, 3)))
    assert (body["event"], body["next"]) == ("KeepsFailing", "gpujob why train -n a")


def test_an_abort_is_an_ending_and_a_suspension_is_not():
    assert latest_milestone(job(Phase.ABORTED))
    assert not latest_milestone(job(Phase.ABORTED, reason="Suspended"))


def test_users_text_stays_text_and_neither_logs_nor_variables_are_kept():
    record = record_of(job(Phase.FAILED))
    body = message_body("id", record)
    assert body["text"].startswith("a/train failed\n")
    assert "&lt;!channel&gt; &amp; &lt;http://example.com|click&gt; {{x}}" in body["text"]
    assert "<!channel> &" in body["firstCause"]
    assert not any(
        word in json.dumps(body) + repr(record.spec) + repr(record.status)
        for word in ("typed-in", "log-line")
    )
