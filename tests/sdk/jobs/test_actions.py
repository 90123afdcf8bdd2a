"""What each action stores, in every state that the job may be in."""

from copy import deepcopy

import msgspec
import pytest

from gpujob import ActionRefused, GpuJob, Phase
from gpujob.api.facts.phases import ON_ACTION
from gpujob.api.job import Job
from gpujob.api.types.policies import Action
from gpujob.sdk.jobs import actions, outcome
from tests.support.specs import job_document, short

REQUESTS = [Action.RESTART_JOB, Action.RESUME_JOB, Action.TERMINATE_JOB, Action.COMPLETE_JOB]


def stored(phase, *, pending=None, status=(), **spec):
    if pending:
        spec["request"] = {"id": "earlier", "action": pending}
    document = job_document(short(**spec), generation=1)
    counters = dict.fromkeys(["attempt", "retryCount", "disruptionCount", "gpus"], 0)
    revision = Job(msgspec.convert(document, GpuJob)).revision
    fixed = {"phase": phase, "revision": revision, "observedGeneration": 1}
    return msgspec.convert(document | {"status": counters | fixed | dict(status)}, GpuJob)


def changes(edit, job):
    before = msgspec.to_builtins(job.spec)
    after = deepcopy(before)
    edit(job, after)
    changed = {key: value for key, value in after.items() if before.get(key) != value}
    return changed | ({"request": changed["request"]["action"]} if "request" in changed else {})


@pytest.mark.parametrize("action", REQUESTS)
@pytest.mark.parametrize("phase", Phase)
def test_a_request_is_refused_exactly_where_it_would_be_ignored(phase, action):
    if action in ON_ACTION[phase]:
        assert changes(actions.Requester(action), stored(phase)) == {"request": action}
    else:
        with pytest.raises(ActionRefused, match=r"cannot \w+ job: it is"):
            changes(actions.Requester(action), stored(phase))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (stored("Aborted", suspend=True, status={"reason": "Suspended"}), {"suspend": False}),
        (stored("Running", suspend=True), {"suspend": False}),
        (
            stored("Aborted", suspend=True, status={"reason": "PodFailed"}),
            {"suspend": False, "request": "ResumeJob"},
        ),
    ],
)
def test_resume_undoes_whatever_holds_the_job(job, expected):
    assert changes(actions.Requester(Action.RESUME_JOB), job) == expected


@pytest.mark.parametrize(
    ("job", "action"),
    [
        (stored("Running", pending="RestartJob"), Action.TERMINATE_JOB),
        (stored("Aborted", pending="ResumeJob"), Action.COMPLETE_JOB),
        (
            stored("Running", pending="RestartJob", status={"lastRequestId": "earlier"}),
            Action.RESTART_JOB,
        ),
        (stored("Aborted", status={"reason": "Suspended"}), Action.RESTART_JOB),
        (stored("Succeeded", status={"revision": "before the edit"}), Action.TERMINATE_JOB),
    ],
)
def test_a_request_may_follow_what_the_controller_has_yet_to_see(job, action):
    assert changes(actions.Requester(action), job) == {"request": action}


@pytest.mark.parametrize(
    ("job", "edit", "words"),
    [
        (
            stored("Running", pending="RestartJob"),
            actions.Requester(Action.RESTART_JOB),
            "earlier request",
        ),
        (
            stored("Running", pending="AbortJob"),
            actions.Requester(Action.COMPLETE_JOB),
            "earlier request",
        ),
        (
            stored("Running", pending="CompleteJob"),
            actions.Requester(Action.TERMINATE_JOB),
            "about to be Completing",
        ),
        (stored("Running", pending="TerminateJob"), actions.suspend, "about to be Terminating"),
        (
            stored("Running", suspend=True),
            actions.Requester(Action.RESTART_JOB),
            "resume it instead",
        ),
        (
            stored("Terminated", suspend=True),
            actions.Requester(Action.RESUME_JOB),
            "it is Terminated",
        ),
        (stored("Failed"), actions.suspend, "it is Failed"),
    ],
)
def test_an_action_that_a_pending_request_or_the_phase_rules_out_is_refused(job, edit, words):
    with pytest.raises(ActionRefused, match=words):
        changes(edit, job)


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ({"reason": "PodFailed"}, 9),
        ({"reason": "PodFailed", "attempt": 1}, 1),
        ({"reason": "DeadlineExceeded"}, 1),
        ({"reason": "Requested", "phase": "Terminated"}, 1),
        ({"phase": "Succeeded"}, 0),
    ],
)
def test_a_failure_that_the_job_survived_does_not_set_the_exit_code(status, code):
    failure = {"attempt": 0, "reason": "Error", "time": "2030-01-01T00:00:00Z", "exitCode": 9}
    assert outcome.exit_code(stored("Failed", status={"failures": [failure], **status})) == code


def test_a_finished_job_that_was_edited_is_not_over():
    assert outcome.is_over(stored("Succeeded"))
    assert not outcome.is_over(stored("Succeeded", status={"observedGeneration": 0}))
