"""Restarting in place: which pods stay for the next attempt, and what their supervisors are told.

The rest of the state machine sees the same records as with new pods. A failure that a supervisor
reports looks like a failed pod, and a pod that stays joins the next attempt when it is relabelled,
as a new one does when it is created. No rank begins until every pod has that label and has ended
its old processes. Until then the attempt is *gathering*.
"""

import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpujob.api.facts import supervision
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.reasons.messages import describe_fallback
from gpujob.api.types.recovery import Fallback, InPlace, Order
from gpujob.api.types.stop import NOTHING_TO_SAVE
from gpujob.inpod.supervisor.protocol import EXIT, HOLD, RUN
from gpujob.lifecycle import creation
from gpujob.lifecycle.plan import JobEvent
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.teardown import grace_period

_STRIKES = 3
# A kubelet misses a change that comes while it is rewriting the volume, until its next sync a
# minute later. Any further change wakes it.
_REPEAT_AFTER = (timedelta(seconds=5), timedelta(seconds=25))
_NO_SUCH_PROGRAM = re.compile('exec: "|executable file')


def follow_supervisors(draft: StatusDraft) -> None:
    """Comes before incidents, and takes out the endings that are none."""
    if not supervision.asks_for_in_place(draft.job):
        return
    for state in draft.task_states.values():
        for pod in filter(_cannot_be_supervised, state.open_pods()):
            draft.replace_pods(state, [pod.index])
            _fall_back(draft, Fallback.NO_PYTHON)
    if not draft.is_gathering:
        return
    for pod in draft.leftovers:
        # It ended in the earlier attempt, just as it was relabelled, and so never joined this one.
        if pod.has_ended and pod.task in draft.task_states and _was_relabelled(draft, pod):
            draft.task_states[pod.task].forget({pod.index})
    pods = _open_pods(draft)
    has_begun = draft.observed.supervisors.begun == draft.status.attempt
    if has_begun or any(pod.phase == "Succeeded" for pod in pods):
        _update(draft, gathering=False)
    elif _has_waited_in_vain(draft, pods):
        # A new attempt, since the ranks may have begun unheard.
        cause = Cause(CauseReason.NO_ANSWER)
        draft.start_attempt(cause)
        draft.announce("Warning", "Restarting", cause)


def keep_pods(draft: StatusDraft) -> None:
    """Take the pods that stay out of the leftovers."""
    if not supervision.asks_for_in_place(draft.job):
        return
    if _is_new_attempt(draft):
        _plan_attempt(draft)
    if reason := supervision.ruled_out(draft.job, draft.status.in_place):
        _fall_back(draft, reason)
    draft.kept = _able_to_stay(draft) if draft.is_gathering else []
    uids = {pod.uid for pod in draft.kept}
    draft.leftovers = [pod for pod in draft.leftovers if pod.uid not in uids]


def stop_gathering(draft: StatusDraft) -> None:
    if draft.is_gathering:
        _update(draft, gathering=False)


def orders(draft: StatusDraft) -> list[tuple[Pod, Order]]:
    """Those that the pods do not have yet."""
    if not supervision.asks_for_in_place(draft.job):
        return []
    attempt, gather = draft.status.attempt, supervision.to_gather(draft.job, draft.status.in_place)
    held = draft.kept and (creation.old_pods(draft) or creation.is_backing_off(draft))
    found = []
    for pod in draft.kept:
        if pod.order and not (held and pod.order.attempt == attempt):
            step, grace = HOLD if held else RUN, _grace(draft, pod)
            found.append((pod, Order(attempt, step, gather, grace, draft.second, pod.order.shape)))
    hub, repeats = supervision.hub(draft.job), _repeats_due(draft)
    for state in draft.task_states.values():
        for index, pod in state.pods.items():
            if not pod.order or pod.deleted or pod.order.step == EXIT:
                continue
            if pod.is_parked and (index in state.failed or not draft.phase.is_active):
                found.append((pod, replace(pod.order, step=EXIT)))
            elif (pod.task, index) == hub and pod.order.gather != gather and state.is_open(index):
                found.append((pod, replace(pod.order, gather=gather)))
            elif pod.order.since and pod.order.repeats < repeats and state.is_open(index):
                found.append((pod, replace(pod.order, repeats=repeats)))
    return found


def _is_new_attempt(draft: StatusDraft) -> bool:
    before = draft.job.stored.status
    return before is not None and before.attempt != draft.status.attempt


def _plan_attempt(draft: StatusDraft) -> None:
    """In the write that starts the attempt: whether it keeps pods, and why any has to go."""
    before, earlier = draft.job.stored.status, draft.status.in_place or InPlace()
    is_same_run = before is not None and before.revision == draft.status.revision
    if earlier.fallback == Fallback.NO_PYTHON and is_same_run:
        _update(draft, gathering=False)
        return
    draft.update(in_place=None)
    if not (before and before.phase.is_active and is_same_run):
        return
    if reason := _why_none_stay(draft):
        _fall_back(draft, reason)
        return
    if suspect := _on_a_suspect_node(draft):
        draft.avoid(suspect.node)
        _fall_back(draft, Fallback.SUSPECT_NODE, suspect.name)
    elif earlier.fallback == Fallback.SUSPECT_NODE and earlier.gathering:
        draft.update(in_place=replace(earlier, gathering=False))  # That pod may still be there.
    elif ended := next(filter(_has_crashed_whole, draft.leftovers), None):
        _fall_back(draft, Fallback.CONTAINER_ENDED, ended.name)
    if _able_to_stay(draft):
        _update(draft, gathering=True)


def _why_none_stay(draft: StatusDraft) -> Fallback | None:
    reason, pods = draft.status.attempts[-1].reason, draft.leftovers
    if reason == CauseReason.NO_ANSWER:
        return Fallback.NO_ANSWER
    # A queue admits a group at one size.
    if draft.observed.placement.places_anew or (
        reason == CauseReason.SCALED and any(pod.queued for pod in pods)
    ):
        return Fallback.SCHEDULER
    if pods and not any(_has_the_right_shape(draft, pod) for pod in pods):
        return Fallback.SPEC_CHANGED
    return supervision.ruled_out(draft.job)


def _able_to_stay(draft: StatusDraft) -> list[Pod]:
    in_place = draft.status.in_place or InPlace()
    return [
        pod
        for pod in draft.leftovers
        if (pod.is_parked or (pod.phase == "Running" and pod.is_busy and not pod.failure))
        and not (pod.deleted or pod.disruption or pod.told_to_stop)
        and _has_the_right_shape(draft, pod)
        and 0 <= pod.attempt < draft.status.attempt
        and 0 <= pod.index < draft.task_states[pod.task].replicas
        and pod.name == draft.job.pod_name(pod.task, pod.index) != in_place.pod
    ]


def _has_the_right_shape(draft: StatusDraft, pod: Pod) -> bool:
    shapes = draft.observed.supervisors.shapes
    return pod.order is not None and pod.order.shape == shapes.get(pod.task)


def _on_a_suspect_node(draft: StatusDraft) -> Pod | None:
    """Restarting in place would keep a broken GPU for ever."""
    failures = draft.status.failures[-_STRIKES:]
    if not failures or (last := failures[-1]).attempt != draft.status.attempt - 1:
        return None
    strikes = sum(f.node == last.node and f.exit_code is not None for f in failures)
    has_other_nodes = any(pod.node not in ("", last.node) for pod in draft.leftovers)
    if last.diagnosis == GPU_FAULT or (strikes == _STRIKES and has_other_nodes):
        return next((pod for pod in draft.leftovers if pod.name == last.pod), None)
    return None


def _has_crashed_whole(pod: Pod) -> bool:
    return bool(pod.failure and not (pod.is_parked or pod.disruption or pod.deleted))


def _cannot_be_supervised(pod: Pod) -> bool:
    if not (pod.order and (why := pod.failure)) or pod.is_parked or pod.order.since:
        return False
    has_no_shell = why.reason == "StartError" and _NO_SUCH_PROGRAM.search(why.message)
    return bool(has_no_shell) or why.reason == Fallback.NO_PYTHON


def _was_relabelled(draft: StatusDraft, pod: Pod) -> bool:
    return bool(pod.order and (pod.order.attempt, pod.order.step) == (draft.status.attempt, RUN))


def _all_could_begin_at(draft: StatusDraft, pods: list[Pod]) -> datetime | None:
    """The clock starts once every pod runs, and the controller listens."""
    listening = draft.observed.supervisors.listening_since
    if not (listening and pods and len(pods) == draft.job.replicas):
        return None
    if any(pod.phase != "Running" for pod in pods):
        return None
    grace = timedelta(seconds=max(pod.order.grace if pod.order else 0 for pod in pods))
    return max(listening, *(pod.running_since or pod.created for pod in pods)) + grace


def _repeats_due(draft: StatusDraft) -> int:
    start = draft.is_gathering and _all_could_begin_at(draft, _open_pods(draft))
    return sum(draft.has_come(start + wait) for wait in _REPEAT_AFTER) if start else 0


def _has_waited_in_vain(draft: StatusDraft, pods: list[Pod]) -> bool:
    if not (start := _all_could_begin_at(draft, pods)):
        return False
    # A new pod's supervisor starts only after `setup`.
    is_setting_up = draft.job.spec.setup and any(not (p.order and p.order.since) for p in pods)
    patience = draft.timings.slow_start if is_setting_up else draft.timings.supervisors
    return draft.has_come(start + patience)


def _open_pods(draft: StatusDraft) -> list[Pod]:
    return [pod for state in draft.task_states.values() for pod in state.open_pods()]


def _grace(draft: StatusDraft, pod: Pod) -> int:
    if draft.status.attempts[-1].reason in NOTHING_TO_SAVE:
        return 0
    return grace_period(draft.job, draft.task_states[pod.task].spec)


def _fall_back(draft: StatusDraft, reason: Fallback, pod: str = "") -> None:
    in_place = draft.status.in_place or InPlace()
    if (in_place.fallback, in_place.pod) != (reason, pod):
        message = describe_fallback(reason, pod)
        _update(draft, fallback=reason.value, pod=pod, message=message)
        stored = draft.job.stored.status
        if not (stored and stored.in_place and stored.in_place.message == message):
            draft.events.append(JobEvent("Warning", "NotInPlace", message))


def _update(draft: StatusDraft, **fields: object) -> None:
    in_place = replace(draft.status.in_place or InPlace(), **fields)
    draft.update(in_place=None if in_place == InPlace() else in_place)
