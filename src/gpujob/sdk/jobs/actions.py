"""Each action on a job, as an edit to its spec that the controller will act on exactly once."""

from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

from gpujob.api.facts.history import is_record
from gpujob.api.facts.phases import ABORTED_PHASES, ON_ACTION, coming_phase, pending_request
from gpujob.api.model import Object
from gpujob.api.names import SHORT_FORM_TASK
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import SUSPENDED, Phase
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.jobs import actions

_VERBS = {
    Action.RESTART_JOB: "restart",
    Action.RESUME_JOB: "resume",
    Action.ABORT_JOB: "abort",
    Action.TERMINATE_JOB: "terminate",
    Action.COMPLETE_JOB: "complete",
}
_ENDINGS = (Action.TERMINATE_JOB, Action.COMPLETE_JOB)
_MOOT_AFTER_AN_ENDING = (Action.RESTART_JOB, Action.RESUME_JOB)


class RequestPending(ActionRefused):
    """`spec.request` has room for one request, and the controller has not yet taken the last."""


def suspend(job: GpuJob, spec: Object) -> None:
    phase = coming_phase(job)
    if not phase.keeps_pods and phase not in ABORTED_PHASES:
        raise _refusal("suspend", job)
    spec["suspend"] = True


def scale(job: GpuJob, spec: Object, *, replicas: int, task: str | None) -> None:
    phase = coming_phase(job)
    if not phase.is_active and phase not in ABORTED_PHASES:
        raise _refusal("scale", job)
    sized = {entry["name"]: entry for entry in spec.get("tasks", ())} or {SHORT_FORM_TASK: spec}
    if task is None and len(sized) == 1:
        [task] = sized
    if task not in sized:
        problem = f"it has no task {task}" if task else "say which task"
        raise ActionRefused(f"cannot scale {job.name}: {problem}; it has {', '.join(sized)}")
    sized[task]["replicas"] = replicas
    least = job.spec.recovery.min_replicas if job.spec.recovery else None
    if least and least > sum(entry.get("replicas", 1) for entry in sized.values()) > 0:
        raise ActionRefused(f"cannot scale {job.name} below its minReplicas, which is {least}")


class Requester:
    """An edit that requests one action, with one id, so that sending it again repeats nothing."""

    def __init__(self, action: Action) -> None:
        self._action = action
        self._id = uuid4().hex
        self._cleared_suspend = False

    def __call__(self, job: GpuJob, spec: Object) -> None:
        if self.was_sent(job):
            return
        phase = coming_phase(job)
        if self._action is Action.RESUME_JOB and job.spec.suspend and phase in ABORTED_PHASES:
            spec["suspend"], self._cleared_suspend = False, True
            # An abort by a policy stands, unless the controller has seen the suspension since.
            if not _is_aborted_by_action(job):
                return
        elif self._action not in ON_ACTION[phase]:
            raise _refusal(_VERBS[self._action], job)
        self._check_room(job)
        spec["request"] = {"id": self._id, "action": self._action.value}

    def was_sent(self, job: GpuJob) -> bool:
        request, status = job.spec.request, job.status
        return (
            (request is not None and request.id == self._id)
            or (status is not None and status.last_request_id == self._id)
            or (self._cleared_suspend and not job.spec.suspend)
        )

    def _check_room(self, job: GpuJob) -> None:
        pending = pending_request(job.spec, job.status)
        if not pending or (self._action in _ENDINGS and pending.action in _MOOT_AFTER_AN_ENDING):
            return
        raise RequestPending(
            f"cannot {_VERBS[self._action]} {job.name}: an earlier request to "
            f"{_VERBS[Action(pending.action)]} it has not been carried out yet; "
            "is the controller running?"
        )


def _is_aborted_by_action(job: GpuJob) -> bool:
    pending, status = pending_request(job.spec, job.status), job.status
    if pending and Action(pending.action) is Action.RESUME_JOB:
        return False
    return bool(status and status.phase in ABORTED_PHASES and status.reason != SUSPENDED)


def _refusal(verb: str, job: GpuJob) -> ActionRefused:
    coming, phase = coming_phase(job), job.status.phase if job.status else Phase.PENDING
    why = f"it is {phase}" if coming is phase else f"it is about to be {coming}"
    if coming in ABORTED_PHASES:
        is_suspended = job.spec.suspend or job.suspended
        why = f"it is {'suspended' if is_suspended else 'aborted'}; resume it instead"
    elif coming is Phase.HELD:
        why += "; restart it instead"
    elif coming.is_active:
        why += ", not suspended or aborted"
    return ActionRefused(f"cannot {verb} {job.name}: {why}")


def possible_actions(job: GpuJob) -> list[str]:
    """Those of `suspend`, `resume`, `restart`, `terminate` and `delete` that would do something."""
    if is_record(job) or job.metadata.deletion_timestamp:
        return []
    edits: dict[str, Callable[[GpuJob, Object], None]] = {
        "suspend": actions.suspend,
        "resume": actions.Requester(Action.RESUME_JOB),
        "restart": actions.Requester(Action.RESTART_JOB),
        "terminate": actions.Requester(Action.TERMINATE_JOB),
    }
    if job.spec.suspend or job.suspended:
        del edits["suspend"]
    accepted = []
    for name, edit in edits.items():
        with suppress(ActionRefused):
            edit(job, {})
            accepted.append(name)
    return [*accepted, "delete"]
