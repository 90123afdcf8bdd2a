"""The sentences of a job's status and Events. They are for people: no code may read them."""

from collections.abc import Callable
from typing import NamedTuple

from gpujob.api.reasons.cause import MAX_RETRY, Cause, CauseReason
from gpujob.api.reasons.stacks import Hang, name_ranks
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.policies import Action
from gpujob.api.types.recovery import Fallback
from gpujob.inpod.supervisor.protocol import HUB_PORT

DISRUPTIONS = {
    "Deleted": "was deleted",
    "Evicted": "was evicted",
    "Preempted": "was preempted",
    "NodeLost": "lost its node",
    "Rejected": "was rejected by its node",
    "Deactivated": "was deactivated by its queue",
    "GpuFault": "met a faulty GPU on its node",
    "NeverStarted": "never started on its node",
    "PeerNotStarted": "waited in vain for a peer that had not started",
    "NotReplaced": "was disrupted and is not running again",
}
"""What the cluster did to a pod, by the pod's reason."""
_ABOUT_A_NODE = ("NodeLost", "Rejected", "GpuFault", "NeverStarted")

_FALLBACKS = {
    Fallback.NO_COMMAND: "restarting in place needs an explicit command",
    Fallback.SEVERAL_CONTAINERS: "restarting in place needs pods with one regular container",
    Fallback.RESTART_POLICY: "restarting in place needs restartPolicy Never",
    Fallback.NOT_ONE_GANG: "restarting in place needs all pods to run together",
    Fallback.NO_PYTHON: "the image cannot run the supervisor, which needs Python 3.9 and a shell",
    Fallback.SCHEDULER: "its scheduler or queue must take the whole gang anew",
    Fallback.SPEC_CHANGED: "new pods differ from the old ones",
    Fallback.CONTAINER_ENDED: "its container has ended",
    Fallback.SUSPECT_NODE: "its node has a faulty GPU, or is the first cause again and again",
    Fallback.NO_ANSWER: "a supervisor did not answer",
    Fallback.UNREACHABLE: (
        f"the controller or some pod has not reached the first pod's supervisor on port {HUB_PORT}"
    ),
    Fallback.FORBIDDEN: "the controller is not allowed to get and create pods/portforward",
    Fallback.STALLED_AT_START: "the last attempt in them stalled before its first step",
    Fallback.STUCK_PROCESS: "SIGKILL does not end a process in it",
}

_DONE: dict[str, str] = {
    Action.RESTART_JOB: "Restarting",
    Action.RESUME_JOB: "Resuming",
    Action.ABORT_JOB: "Aborted",
    Action.TERMINATE_JOB: "Terminated",
    Action.COMPLETE_JOB: "Completed",
}


class _Because(NamedTuple):
    """A sentence of the form "Restarting, because ..."."""

    action: str
    why: str


def status_message(cause: Cause | None, waiting: Waiting | None) -> str:
    return _with_wait(describe_cause(cause) if cause else "", waiting)


def message_after(phase: str, cause: Cause | None, waiting: Waiting | None) -> str:
    """The message to show after a phase's name, if the whole would only begin with that again."""
    words = _cause_in_parts(cause) if cause else ""
    if isinstance(words, _Because) and words.action in (phase, CauseReason.SUSPENDED):
        return _with_wait(words.why, waiting)
    return ""


def describe_cause(cause: Cause) -> str:
    words = _cause_in_parts(cause)
    return words if isinstance(words, str) else f"{words.action}, because {words.why}"


def _with_wait(cause: str, waiting: Waiting | None) -> str:
    wait = describe_waiting(waiting) if waiting else ""
    return f"{cause}; {lower_first(wait)}" if cause and wait else cause or wait


def _cause_in_parts(cause: Cause) -> str | _Because:
    if sentence := _CAUSES.get(cause.reason):
        return sentence(cause)
    if cause.reason not in _INCIDENTS:
        return cause.detail or cause.reason
    what = describe_incident(cause)
    if cause.exhausted:
        # That one failure ends a job which has no retries goes without saying.
        obvious = cause.exhausted == MAX_RETRY and not cause.limit
        spent = f", and {cause.exhausted} ({cause.limit}) allows no further restart"
        return upper_first(what) + ("" if obvious else spent)
    if cause.action in (Action.ABORT_JOB, Action.TERMINATE_JOB, Action.COMPLETE_JOB):
        return f"{_DONE[cause.action]} by policy, because {what}"
    scopes: dict[str, str] = {
        Action.RESTART_TASK: f" task {cause.task}",
        Action.RESTART_PARTITION: " one partition",
        Action.RESTART_POD: " one pod",
    }
    retry = f" (retry {cause.retry} of {cause.limit})" if cause.retry else ""
    return _Because(f"Restarting{scopes.get(cause.action, '')}", what + retry)


def describe_incident(cause: Cause) -> str:
    """A clause, such as "pod train-worker-3 was evicted"."""
    clause = _INCIDENTS.get(cause.reason)
    return clause(cause) if clause else cause.reason


def describe_waiting(waiting: Waiting) -> str:
    sentence = _WAITS.get(waiting.reason)
    text = sentence(waiting) if sentence else waiting.detail or waiting.reason
    if waiting.pod and waiting.scheduler and waiting.reason != WaitReason.UNSCHEDULABLE:
        return f"{text.rstrip('.')}; {lower_first(_unschedulable(waiting))}"
    return text


def describe_missing(waiting: Waiting) -> str:
    lack = f"has no key {waiting.key}" if waiting.key else "does not exist"
    return f"{_object(waiting)} {lack}"


def describe_give_back(*, in_the_way: bool) -> str:
    why = (
        "was partly placed and in the way of another job" if in_the_way else "stayed partly placed"
    )
    return f"Gave its pods back, because it {why}"


def describe_fallback(reason: Fallback, pod: str = "", process: str = "") -> str:
    what = f"Pod {pod} is replaced" if pod else "A restart replaces the pods"
    return f"{what}, because {_FALLBACKS[reason]}" + (process and f": {process[:200]}")


def describe_no_hold(reason: Fallback) -> str:
    why = "every container has ended" if reason is Fallback.CONTAINER_ENDED else _FALLBACKS[reason]
    return f"Its pods are not held, because {why}"


def describe_ignored_request(action: str, phase: str) -> str:
    return f"{action} does nothing to a job that is {phase}"


def lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def describe_hang(hang: Hang) -> str:
    if not hang.ranks:
        return f"Every rank was at {hang.at}"
    who = upper_first(name_ranks(hang.ranks))
    if not hang.at:
        return f"{who} did not answer a request for a stack"
    was = "was" if hang.ranks.isdecimal() else "were"
    apart = "not in the collective" if hang.waiting else "apart from the others"
    return f"{who} {was} {apart}, at {hang.at}"


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def _pod_failed(c: Cause) -> str:
    code = "" if c.exit_code is None else f" with exit code {c.exit_code}"
    reason = c.signal if c.pod_reason in ("", "Error") else c.pod_reason
    return f"pod {c.pod} failed{code}" + (f" ({reason})" if reason else "")


def _predecessor_failed(c: Cause) -> str:
    first = f", because {c.first_job} did not" if c.first_job else ""
    return f"It comes after {c.job}, which did not succeed{first}: {c.detail}"


def _pod_evicted(c: Cause) -> str:
    node = f" {c.node}" if c.node and c.pod_reason in _ABOUT_A_NODE else ""
    return f"pod {c.pod} {DISRUPTIONS.get(c.pod_reason, 'was disrupted')}{node}"


def _tally(c: Cause) -> str:
    return f"{c.succeeded} of {c.pods} pod{'s' * (c.pods > 1)} succeeded"


def _too_few(c: Cause) -> str:
    of_task = f"task {c.task} has {c.task_succeeded} of the {c.limit} it needs"
    return f"{_tally(c)}, and {of_task if c.task else f'the job needs {c.limit}'}"


def _task(c: Cause) -> str:
    return f"task {c.task}" if c.task else "a task"


_INCIDENTS: dict[str, Callable[[Cause], str]] = {
    CauseReason.POD_FAILED: _pod_failed,
    CauseReason.POD_EVICTED: _pod_evicted,
    CauseReason.POD_PENDING: lambda c: f"pod {c.pod} was pending for {c.timeout or 'too long'}",
    CauseReason.TASK_COMPLETED: lambda c: f"{_task(c)} completed",
    CauseReason.TASK_FAILED: lambda c: f"the containers of {_task(c)} kept restarting",
    CauseReason.UNKNOWN: lambda c: f"pod {c.pod} could not be placed while others ran",
    CauseReason.STALLED: lambda c: (
        f"no pod logged anything or advanced for {c.timeout or 'too long'}"
    ),
}

_CAUSES: dict[str, Callable[[Cause], str | _Because]] = {
    CauseReason.CANNOT_START: lambda c: f"Pod {c.pod} could not start ({c.pod_reason}): {c.detail}",
    CauseReason.DEACTIVATED: lambda c: _Because("Aborted", f"its queue deactivated it: {c.detail}"),
    CauseReason.REQUESTED: lambda c: f"{_DONE.get(c.action, c.action)} on request",
    CauseReason.SUSPENDED: lambda c: "Suspended, until spec.suspend is false",
    CauseReason.IDLE: lambda c: _Because(
        "Suspended", f"nobody used it and nothing computed for {c.timeout}"
    ),
    CauseReason.RESUMED: lambda c: (
        "Resuming on request" if c.action == Action.RESUME_JOB else "Resuming after suspension"
    ),
    CauseReason.SCALED: lambda c: _Because("Restarting", "every pod depends on the job's size"),
    CauseReason.REASSIGNED: lambda c: f"Going on with the pods that are ready, {c.pods} in all",
    CauseReason.GROWN: lambda c: f"Restarting, to grow to {c.pods} pods",
    CauseReason.EDITED: lambda c: "Starting a new run, because its spec was edited",
    CauseReason.NEW_CODE: lambda c: "Restarting with new code",
    CauseReason.DELETED: lambda c: "Deleted before it had ended",
    CauseReason.NO_ANSWER: lambda c: (
        "Restarting with new pods, because a supervisor did not answer"
    ),
    CauseReason.INVALID_SPEC: lambda c: c.detail,
    CauseReason.DEADLINE_EXCEEDED: lambda c: f"Ran past activeDeadlineSeconds ({c.limit})",
    CauseReason.DEPENDENCY_FAILED: lambda c: (
        f"Task {c.task} can never start, because pods that it depends on have failed"
    ),
    CauseReason.PREDECESSOR_FAILED: _predecessor_failed,
    CauseReason.PODS_SUCCEEDED: _tally,
    CauseReason.MIN_SUCCESS: lambda c: f"Reached minSuccess ({c.limit})",
    CauseReason.TOO_FEW_SUCCEEDED: _too_few,
}


def _title(reference: str) -> str:
    """`pod train` for `Pod/train`. Other kinds keep their capitals."""
    kind, _, name = reference.partition("/")
    return f"{'pod' if kind == 'Pod' else kind} {name}"


def _object(w: Waiting) -> str:
    return _title(f"{w.kind}/{w.name}")


def _name_taken(w: Waiting) -> str:
    whose = f"belongs to {_title(w.owner)}" if w.owner else "is not this job's"
    return f"Cannot create {_object(w)}: one with that name exists, and {whose}"


def _workload_invalid(w: Waiting) -> str:
    what = f"use the Workload of {_title(w.owner)}" if w.owner else "make a Workload"
    return f"Cannot {what}: {w.detail}"


def _queued(w: Waiting) -> str:
    if not w.name:
        opening = f"Waiting for {w.system} to admit the job from queue {w.queue}"
        return f"{opening}: {w.detail}" if w.detail else opening
    if w.detail:
        return f"Waiting for {w.system} to admit the job to queue {w.queue}: {w.detail}"
    # A CRD says nothing of whether a scheduler runs, and only a scheduler would answer.
    return (
        f"Waiting for {w.system}'s scheduler to admit {_object(w)} to queue {w.queue}; "
        "if that scheduler is not running, start the controller with --gang none"
    )


def _group_unschedulable(w: Waiting) -> str:
    what = f"{w.system} cannot place the job" if w.system else f"{_object(w)} cannot be placed"
    return f"{what}: {w.detail}"


def _unschedulable(w: Waiting) -> str:
    return f"Pod {w.pod} cannot be placed: {w.scheduler.message if w.scheduler else ''}"


def _never_fits(w: Waiting) -> str:
    what = f"The gang of {w.gang_size} pods" if w.gang_size > 1 else "The job"
    return f"{what} can never fit on the present nodes, even empty, and waits for more capacity"


def _policy_delay(w: Waiting) -> str:
    incident = w.incident or Cause("an incident")
    return f"{incident.action} follows {w.timeout} after {describe_incident(incident)}"


def _dependency(w: Waiting) -> str:
    others = (" or " if w.iteration == "any" else " and ").join(w.awaited)
    return (
        f"Task {w.task} waits for {others} to {'be ready' if w.condition == 'Ready' else 'succeed'}"
    )


def _to_end(w: Waiting) -> str:
    return "finish" if w.condition == "Finished" else "succeed"


def _stuck_terminating(w: Waiting) -> str:
    holder = f"on node {w.node}" if w.node else "behind a finalizer"
    return f"Waiting for pod {w.pod}, which is stuck terminating {holder}"


_WAITS: dict[str, Callable[[Waiting], str]] = {
    WaitReason.INVALID_SPEC: lambda w: w.detail,
    WaitReason.QUOTA_EXCEEDED: lambda w: f"Cannot create {_title(w.refused)}: {w.detail}",
    WaitReason.CANNOT_CREATE: lambda w: f"Cannot create {_object(w)}: {w.detail}",
    WaitReason.CANNOT_READ: lambda w: "Cannot read {}: {}".format(
        _object(w) if w.name else "the scheduler's objects", w.detail
    ),
    WaitReason.NAME_TAKEN: _name_taken,
    WaitReason.EARLIER_JOB: lambda w: (
        f"Waiting for {_object(w)}, of an earlier job with this name, to go"
    ),
    WaitReason.OLD_OBJECT: lambda w: f"Waiting for the old {_object(w)} to go",
    WaitReason.CLAIM_MISSING: lambda w: f"Waiting for {_object(w)} to exist",
    WaitReason.PREDECESSOR: lambda w: f"Waiting for job {w.name} to {_to_end(w)}",
    WaitReason.PREDECESSOR_SWEEP: lambda w: f"Waiting for sweep {w.name}'s jobs to {_to_end(w)}",
    WaitReason.PREDECESSOR_MISSING: lambda w: f"Waiting for job {w.name}, which does not exist",
    WaitReason.PREDECESSOR_CYCLE: lambda w: (
        f"Jobs wait for each other in a cycle: {' -> '.join((*w.awaited, *w.awaited[:1]))}"
    ),
    WaitReason.CONCURRENCY: lambda w: (
        f"Waiting for its turn in the group {w.name}, which runs {w.limit} at a time"
    ),
    WaitReason.UPLOAD_MISSING: lambda w: (
        f"Waiting for its upload, as {_object(w)} does not exist; if nothing is sending it, "
        "delete the job and submit it again"
    ),
    WaitReason.KIND_NOT_SERVED: lambda w: (
        f"Waiting for the cluster to serve {w.kind} in {w.name}, which --gang {w.system} needs"
    ),
    WaitReason.WORKLOAD_MISSING: lambda w: (
        f"Waiting for the Workload of {_title(w.owner)} to exist"
    ),
    WaitReason.WORKLOAD_INVALID: _workload_invalid,
    WaitReason.QUEUED: _queued,
    WaitReason.GROUP_PENDING: lambda w: f"Waiting for {w.system} to place {_object(w)}",
    WaitReason.GROUP_UNSCHEDULABLE: _group_unschedulable,
    WaitReason.GROUP_UNANSWERED: lambda w: (
        f"{w.system} has not answered for {_object(w)}, so its scheduler may not be running"
    ),
    WaitReason.UNSCHEDULABLE: _unschedulable,
    WaitReason.NEVER_FITS: _never_fits,
    WaitReason.GAVE_BACK: lambda w: (
        "Gave its pods back, as only some could be placed, and waits for its turn to try again"
    ),
    WaitReason.CREATING: lambda w: "Creating its pods",
    WaitReason.PLACING: lambda w: "Waiting for its pods to be placed by the scheduler",
    WaitReason.STARTING: lambda w: "Waiting for its pods to start",
    WaitReason.IMAGE_PULL: lambda w: f"Pod {w.pod} cannot pull its image: {w.detail}",
    WaitReason.MOUNT_MISSING: lambda w: (
        f"Pod {w.pod} cannot start (FailedMount): {describe_missing(w)}"
    ),
    WaitReason.CANNOT_START: lambda w: f"Pod {w.pod} cannot start ({w.pod_reason}): {w.detail}",
    WaitReason.CRASH_LOOP: lambda w: f"A container of pod {w.pod} keeps crashing",
    WaitReason.CONTAINER_FAILED: lambda w: (
        f"A container of pod {w.pod} has failed, and its others are still running"
    ),
    WaitReason.POLICY_DELAY: _policy_delay,
    WaitReason.DEPENDENCY: _dependency,
    WaitReason.SCALED_TO_ZERO: lambda w: "Scaled to zero",
    WaitReason.STOPPING: lambda w: (
        f"Waiting for {f'old pods of task {w.task}' if w.task else 'its pods'} to stop"
    ),
    WaitReason.STUCK_TERMINATING: _stuck_terminating,
    WaitReason.GATHERING: lambda w: "Waiting for its pods to restart in place",
    WaitReason.SHRUNK: lambda w: f"Runs with {w.gang_size} of {w.limit} pods until more are ready",
    WaitReason.HELD: lambda w: f"Its pods are held for up to {w.timeout}, for a restart",
    WaitReason.BACKOFF: lambda w: (
        f"Waiting {w.timeout.removesuffix('s')} s after repeated quick failures"
    ),
}
