"""Restarting in place: which pods stay for the next attempt, and what their supervisors are told.

The rest of the state machine sees the same records as with new pods. A failure that a supervisor
reports looks like a failed pod, and a pod that stays joins the next attempt when it is relabelled,
as a new one does when it is created. No rank begins until every pod has that label and has ended
its old processes. Until then the attempt is *gathering*.

The hub lets the ranks begin without asking the controller. So after a pause, the stored status may
say that an attempt is gathering which has long begun, or even ended.
"""

import re
from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from gpujob.api.facts import supervision
from gpujob.api.facts.hooks import grace_period
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.reasons.messages import describe_fallback
from gpujob.api.types.recovery import CUT_OFF, LASTING_FALLBACKS, Fallback, InPlace, Order
from gpujob.api.types.status import Phase
from gpujob.api.types.stop import NOTHING_TO_SAVE
from gpujob.inpod.supervisor.protocol import EXIT, HOLD, RUN, SPARE
from gpujob.lifecycle import assignment, creation, hub, patience, spares, teardown
from gpujob.lifecycle.plan import Announcement
from gpujob.lifecycle.status_draft import StatusDraft

_STRIKES = 3
_ORDER_TAKES = timedelta(seconds=5)
_NO_SUCH_PROGRAM = re.compile('exec: "|executable file')
_NO_PYTHON_IN_VERSION_1 = 199  # An exit code.


def follow_supervisors(draft: StatusDraft) -> None:
    """Note whether the attempt has begun, and replace the pods that can have no part in it.

    Must run before incidents are counted, since the end of such a pod is none.
    """
    if not supervision.asks_for_in_place(draft.job):
        return
    for pod in filter(_cannot_be_supervised, draft.open_pods()):
        _replace(draft, pod)
        _fall_back(draft, Fallback.NO_PYTHON)
        stop_gathering(draft)
    _check_connections(draft)
    if not draft.is_gathering:
        return
    if _has_begun(draft):
        _update(draft, gathering=False)
        return
    # Look only at pods that stayed. A new pod that ends, as when its `setup` fails, has failed like
    # any new pod.
    stayed = [pod for pod in draft.open_pods() if pod.order and pod.order.since]
    for pod in stayed:
        if pod.survivor or _has_ended_by_itself(pod):
            _replace(draft, pod)
    ended = filter(_has_ended_by_itself, (*stayed, *filter(_is_on_hold, draft.earlier_pods)))
    if name := min((pod.name for pod in ended), default=""):
        _blame_pod(draft, Fallback.CONTAINER_ENDED, name)
    if patience.has_waited_to_gather(draft):
        # A new attempt, since the ranks may have begun unheard.
        cause = Cause(CauseReason.NO_ANSWER)
        draft.start_attempt(cause)
        draft.announce("Warning", "Restarting", cause)


def keep_pods(draft: StatusDraft) -> None:
    """Move the pods that stay for this attempt from `draft.earlier_pods` to `draft.kept`."""
    if not supervision.asks_for_in_place(draft.job):
        assignment.reset(draft)
        return
    if draft.job.asks_to_move_ranks and not _is_new_attempt(draft):
        assignment.reconsider(draft, _able_to_stay(draft) if draft.is_gathering else [])
    if _is_new_attempt(draft):
        if _plan_attempt(draft):
            assignment.assign(draft, _able_to_stay(draft))
            _update(draft, gathering=bool(_able_to_stay(draft)))
        else:
            assignment.reset(draft)
    if _may_begin_with_fewer(draft):
        _update(draft, gathering=True)
    if reason := supervision.ruled_out(draft.job, draft.status.in_place):
        _fall_back(draft, reason)
    draft.kept = _able_to_stay(draft) if draft.is_gathering else []
    if _awaits_connections(draft) and patience.has_waited_for_connections(draft):
        draft.kept = []  # None has been told to run, so new pods can have this same attempt.
        _update(draft, gathering=False)
        _fall_back(draft, Fallback.UNREACHABLE)
    uids = {pod.uid for pod in draft.kept}
    draft.earlier_pods = [pod for pod in draft.earlier_pods if pod.uid not in uids]
    unkillable = sorted(teardown.unkillable(draft), key=lambda pod: pod.name)
    for pod in unkillable:
        draft.avoid(pod.node)
    if stuck := next((pod for pod in unkillable if pod.survivor), None):
        _blame_pod(draft, Fallback.STUCK_PROCESS, stuck.name, stuck.survivor)


def stop_gathering(draft: StatusDraft) -> None:
    if draft.is_gathering:
        _update(draft, gathering=False)


def orders(draft: StatusDraft) -> list[tuple[Pod, Order]]:
    """The orders that pods should have, and do not have yet."""
    if not supervision.asks_for_in_place(draft.job):
        return []
    gather, elected = supervision.to_gather(draft.job, draft.status.in_place), _in_place(draft).hub
    found = list(_orders_to_join(draft))
    hub_pod = supervision.hub_among(draft.job, elected, draft.pods)
    repeats = patience.repeats_due(draft)
    for state in draft.task_states.values():
        for index, pod in state.pods.items():
            if not pod.order or pod.deleted or pod.order.step == EXIT:
                continue
            # A hub of version 1 prints that the attempt has begun until its list is emptied.
            needs_list = pod is hub_pod and (gather or pod.order.version == 1)
            if pod.awaits_order and (index in state.failed or not draft.phase.is_active):
                found.append((pod, replace(pod.order, step=EXIT)))
            elif pod.order.hub != elected and state.is_open(index) and draft.phase.is_active:
                found.append((pod, replace(pod.order, hub=elected, gather=gather)))
            elif needs_list and pod.order.gather != gather and state.is_open(index):
                found.append((pod, replace(pod.order, gather=gather)))
            elif pod.order.since and pod.order.repeats < repeats and state.is_open(index):
                found.append((pod, replace(pod.order, repeats=repeats)))
    return found


def _orders_to_join(draft: StatusDraft) -> Iterator[tuple[Pod, Order]]:
    """The orders for pods that are not in this attempt yet: those that stay, and the spares."""
    attempt, elected = draft.status.attempt, _in_place(draft).hub
    gather = supervision.to_gather(draft.job, draft.status.in_place)
    held = draft.kept and (
        creation.pods_in_the_way(draft)
        or creation.is_backing_off(draft)
        or _awaits_connections(draft)
    )
    for pod in (*draft.kept, *draft.spares):
        if not (old := pod.order):
            continue
        if pod.spare or (held and _was_a_spare(pod)):  # It has no processes to end.
            new = replace(old, hub=elected)
            if draft.phase is Phase.RUNNING:  # The ranks get new code first.
                new = supervision.with_program(draft.job, new)
            if new != old and pod.is_busy:
                yield pod, new
        elif not (held and (old.attempt, old.hub) == (attempt, elected)):
            new = replace(
                old,
                attempt=attempt,
                step=HOLD if held else RUN,
                gather=gather,
                grace=_grace(draft, pod),
                since=draft.second,
                repeats=0,
                hub=elected,
                place=old.place if held else (pod.task, pod.index),
            )
            yield pod, supervision.with_program(draft.job, new)


def _has_begun(draft: StatusDraft) -> bool:
    """Whether the ranks of a gathering attempt have begun: by the hub, or by pods that ended."""
    supervisors, attempt = draft.observed.supervisors, draft.status.attempt
    ended = [pod for pod in draft.open_pods() if _has_ended(pod)]
    last_attempts = {pod.last_attempt for pod in ended} - {None}
    if attempt in (supervisors.begun, *last_attempts):
        return True
    if supervisors.is_current or last_attempts:
        return False
    # A container that waits for an attempt says so in its termination message. One that says
    # nothing was killed before it had the order, or after its command had started.
    return any(
        pod.phase == "Succeeded"
        or (pod.ended and pod.order and pod.ended > (pod.order.since or pod.ended) + _ORDER_TAKES)
        for pod in ended
    )


def _check_connections(draft: StatusDraft) -> None:
    """Find out, before any crash, whether the controller and every pod can reach the hub."""
    supervisors, fallback = draft.observed.supervisors, _in_place(draft).fallback
    if supervisors.obstacle:
        _fall_back(draft, supervisors.obstacle)
    elif supervisors.joined is None:
        return
    elif supervisors.joined >= draft.job.replicas:
        if fallback in CUT_OFF:
            _update(draft, fallback="", message="")
    elif patience.should_all_have_joined(draft):
        _fall_back(draft, Fallback.UNREACHABLE)


def _awaits_connections(draft: StatusDraft) -> bool:
    """Whether a pod that stays has yet to start, or to reach a first pod that stays as the hub."""
    if any(pod.phase == "Pending" for pod in draft.kept):
        return True
    joined = draft.observed.supervisors.joined
    has_hub = not hub.elected(draft) and bool(supervision.hub_among(draft.job, None, draft.kept))
    had_ranks = sum(not _was_a_spare(pod) for pod in draft.kept)
    return has_hub and joined is not None and joined < had_ranks


def _is_up_or_coming(draft: StatusDraft, pod: Pod) -> bool:
    if pod.phase == "Pending":
        return bool(pod.node) and not pod.waiting and patience.is_mended(draft)
    return pod.awaits_order or (pod.phase == "Running" and pod.is_busy and not pod.failure)


def _is_new_attempt(draft: StatusDraft) -> bool:
    before = draft.job.stored.status
    return before is not None and before.attempt != draft.status.attempt


def _may_begin_with_fewer(draft: StatusDraft) -> bool:
    """Whether an elastic job is about to make all its pods, whose ranks must then wait for all.

    Otherwise they would begin at a size that the job may never reach.
    """
    job, status = draft.job, draft.status
    if not (spares.can_move_ranks(draft) and job.min_replicas < job.replicas):
        return False
    if any(not pod.deleted for pod in (*draft.earlier_pods, *draft.spares)):
        return False  # They would be taken for pods that stay.
    has_none = not (status.running_time or any(s.created for s in draft.task_states.values()))
    return not job.stored.status or (has_none and _in_place(draft).fallback != Fallback.NO_ANSWER)


def _plan_attempt(draft: StatusDraft) -> bool:
    """Decide, in the write that starts an attempt, whether pods may stay and why any has to go."""
    before, earlier = draft.job.stored.status, _in_place(draft)
    is_same_run = before is not None and before.revision == draft.status.revision
    if earlier.fallback in LASTING_FALLBACKS and is_same_run:
        _update(draft, gathering=False)
        return False
    draft.update(in_place=None)
    if not (before and before.phase.keeps_pods and is_same_run):
        return False
    if reason := _why_none_stay(draft):
        _fall_back(draft, reason)
        return False
    if suspect := _on_a_suspect_node(draft):
        draft.avoid(suspect.node)
        _fall_back(draft, Fallback.SUSPECT_NODE, suspect.name)
    elif earlier.fallback == Fallback.SUSPECT_NODE and earlier.gathering:
        draft.update(in_place=replace(earlier, gathering=False))  # That pod may still be there.
    elif ended := [pod for pod in draft.earlier_pods if pod.failure and _has_ended_by_itself(pod)]:
        # One that was killed comes before those that only gave up waiting for an order.
        _fall_back(draft, Fallback.CONTAINER_ENDED, min(ended, key=lambda pod: pod.gave_up).name)
    return True


def _why_none_stay(draft: StatusDraft) -> Fallback | None:
    reason, pods, observed = draft.status.attempts[-1].reason, draft.earlier_pods, draft.observed
    if reason == CauseReason.NO_ANSWER:
        return Fallback.NO_ANSWER
    # A queued job that was scaled needs new pods, since a queue admits a group at one size.
    is_scaled = CauseReason.SCALED in (reason, draft.status.reason)  # The second after a hold.
    if observed.placement.places_anew or (is_scaled and any(pod.queued for pod in pods)):
        return Fallback.SCHEDULER
    if any(pod.node in draft.status.excluded_nodes for pod in pods):
        return Fallback.SCHEDULER
    if pods and not any(_has_the_right_hash(draft, pod) for pod in pods):
        return Fallback.SPEC_CHANGED
    # If a pod gave up because it could not reach the hub, its replacement would fare no better.
    joined, started = observed.supervisors.joined, sum(pod.has_begun for pod in pods)
    gave_up = any(pod.gave_up and _has_ended_by_itself(pod) for pod in pods)
    if gave_up and joined is not None and joined < started:
        return Fallback.UNREACHABLE
    # Replace the pods if an attempt in place stalled before its first step. What an earlier attempt
    # left in them, such as a lock file, would block the next one too.
    was_in_place = any(pod.order and pod.order.since for pod in pods)
    has_stalled = reason == CauseReason.STALLED and not draft.status.attempts[-1].held_time
    if has_stalled and was_in_place and not observed.has_stepped:
        return Fallback.STALLED_AT_START
    return supervision.ruled_out(draft.job)


def _able_to_stay(draft: StatusDraft) -> list[Pod]:
    """The earlier pods that are healthy and unchanged, and so can restart in place."""
    return [
        pod
        for pod in draft.earlier_pods
        if _is_up_or_coming(draft, pod)
        and not (pod.deleted or pod.disruption or pod.told_to_stop or pod.survivor)
        and _has_the_right_hash(draft, pod)
        and 0 <= pod.attempt < draft.status.attempt
        and 0 <= pod.index < draft.task_states[pod.task].replicas
        and pod.name == draft.job.pod_name(pod.task, pod.index) != _in_place(draft).pod
    ]


def _has_the_right_hash(draft: StatusDraft, pod: Pod) -> bool:
    """Whether the pod is what a new one would be, but for the job's size and attempt."""
    pod_hashes = draft.observed.supervisors.pod_hashes
    return pod.order is not None and pod.order.pod_hash == pod_hashes.get(pod.task)


def _on_a_suspect_node(draft: StatusDraft) -> Pod | None:
    """The failed pod, if its node seems to be at fault. To keep it would keep a broken GPU."""
    failures = draft.status.failures[-_STRIKES:]
    if not failures or (last := failures[-1]).attempt != draft.status.attempt - 1:
        return None
    # Failures of code that has since been mended do not count against the node. Someone who mends
    # one mistake after another would otherwise lose a node to them.
    mended = {
        past.attempt
        for past in draft.status.attempts
        if past.held_time or past.snapshot not in ("", draft.status.snapshot)
    }
    own = (failure for failure in failures if failure.attempt not in mended)
    strikes = sum(f.node == last.node and f.exit_code is not None for f in own)
    has_other_nodes = any(pod.node not in ("", last.node) for pod in draft.earlier_pods)
    if last.diagnosis == GPU_FAULT or (strikes == _STRIKES and has_other_nodes):
        return next((pod for pod in draft.earlier_pods if pod.name == last.pod), None)
    return None


def _has_ended(pod: Pod) -> bool:
    """Whether the pod's container has ended. A kubelet reports that before the pod's phase."""
    return bool(pod.has_ended or pod.failure or pod.finished) and not pod.awaits_order


def _has_ended_by_itself(pod: Pod) -> bool:
    return _has_ended(pod) and not (pod.disruption or pod.deleted)


def _was_a_spare(pod: Pod) -> bool:
    return pod.order is not None and pod.order.step == SPARE


def _is_on_hold(pod: Pod) -> bool:
    return pod.order is not None and pod.order.step == HOLD


def _cannot_be_supervised(pod: Pod) -> bool:
    """Whether the pod failed because its image lacks what the supervisor needs."""
    if not (pod.order and (why := pod.failure)) or pod.awaits_order or pod.order.since:
        return False
    if pod.order.version == 1 and why.exit_codes == (_NO_PYTHON_IN_VERSION_1,):
        return pod.last_attempt is None
    has_no_shell = why.reason == "StartError" and _NO_SUCH_PROGRAM.search(why.message)
    return bool(has_no_shell) or why.reason == Fallback.NO_PYTHON


def _replace(draft: StatusDraft, pod: Pod) -> None:
    draft.replace_pods(draft.task_states[pod.task], [pod.index])


def _grace(draft: StatusDraft, pod: Pod) -> int:
    """The seconds that the last attempt's command gets to save."""
    # Ranks that have lost a node wait for it in a collective, and would use up all their time.
    has_lost_a_node = any(
        (failure.attempt, failure.reason) == (draft.status.attempt - 1, "NodeLost")
        for failure in draft.status.failures
    )
    if draft.status.attempts[-1].reason in NOTHING_TO_SAVE or has_lost_a_node:
        return 0
    return grace_period(draft.job, pod.task)


def _blame_pod(draft: StatusDraft, reason: Fallback, pod: str, process: str = "") -> None:
    """Say why one pod is replaced, unless the stored reason still has to keep others out."""
    stored = _in_place(draft)
    suspect_is_left = stored.fallback == Fallback.SUSPECT_NODE and any(
        other.name == stored.pod != pod and not other.deleted for other in draft.earlier_pods
    )
    if not (suspect_is_left or stored.fallback in CUT_OFF):
        _fall_back(draft, reason, pod, process)


def _fall_back(draft: StatusDraft, reason: Fallback, pod: str = "", process: str = "") -> None:
    """Store why pods are replaced, with an Event unless the status has said so already."""
    in_place = _in_place(draft)
    if (in_place.fallback, in_place.pod) != (reason, pod):
        message = describe_fallback(reason, pod, process)
        _update(draft, fallback=reason.value, pod=pod, message=message)
        stored = draft.job.stored.status
        if not (stored and stored.in_place and stored.in_place.message == message):
            draft.events.append(Announcement("Warning", "NotInPlace", message))


def _in_place(draft: StatusDraft) -> InPlace:
    return draft.status.in_place or InPlace()


def _update(draft: StatusDraft, **fields: object) -> None:
    in_place = replace(_in_place(draft), **fields)
    draft.update(in_place=None if in_place == InPlace() else in_place)
