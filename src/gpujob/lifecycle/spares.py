"""Keeps a job's spare pods: how many it wants, which must go, and what they cost.

A spare holds no rank, so nothing that happens to one is an incident. Spares are made only once
every rank runs, and make way for a rank that finds no room.
"""

from collections.abc import Iterator
from itertools import count, islice

from msgspec.structs import replace

from gpujob.api.facts.spares import spare_gpu_seconds, wanted_spares, why_ranks_cannot_move
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.messages import describe_waiting
from gpujob.api.reasons.spares import describe_spare, describe_spare_fallback
from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.recovery import LASTING_FALLBACKS
from gpujob.api.types.spares import SpareFallback, Spares
from gpujob.api.types.status import Phase
from gpujob.capacity.scheduler_message import parse_scheduler_message
from gpujob.inpod.supervisor import protocol
from gpujob.lifecycle.plan import Announcement
from gpujob.lifecycle.status_draft import StatusDraft

_MAX_MESSAGE = 512


def note_fallback(draft: StatusDraft) -> None:
    """Store why the job's ranks cannot move, if they cannot, with an Event when that changes."""
    reason, word = (draft.job.asks_to_move_ranks and _fallback(draft)) or ("", "")
    if reason != _status(draft).fallback:
        message = describe_spare_fallback(SpareFallback(reason), word) if reason else ""
        _update(draft, fallback=str(reason), message=message)
        if reason:
            draft.events.append(Announcement("Warning", "NoSpares", message))


def can_move_ranks(draft: StatusDraft) -> bool:
    return draft.job.asks_to_move_ranks and not _status(draft).fallback


def warm(draft: StatusDraft) -> list[Pod]:
    """The spares that could take over a rank now."""
    lost_nodes = {pod.node for pod in draft.pods if _lost_its_node(pod)}
    ready = (pod for pod in draft.spares if pod.is_warm and pod.is_busy and not pod.disruption)
    usable = (pod for pod in ready if _is_of_use(draft, pod) and pod.node not in lost_nodes)
    return sorted(usable, key=lambda pod: pod.name)


def settle(draft: StatusDraft) -> None:
    """Move the spares that must go to `draft.dismissed`, and bring their status up to date."""
    if not (draft.spares or draft.status.spares or draft.job.asks_to_move_ranks):
        return
    of_use = [p for p in draft.spares if _is_of_use(draft, p) or _predates_upgrade(p)]
    if _ranks_lack_room(draft):  # One that runs may yet take that rank over.
        of_use = [pod for pod in of_use if pod.is_busy and draft.is_gathering]
    of_use.sort(key=lambda pod: (not pod.is_warm, not pod.node, pod.name))
    staying = {pod.uid: pod for pod in of_use[: _wanted(draft)]}
    draft.dismissed = [pod for pod in draft.spares if pod.uid not in staying]
    draft.spares = list(staying.values())
    _count_gpu_time(draft, sum(bool(pod.started) and not pod.has_ended for pod in draft.spares))
    _update(draft, warm=len(warm(draft)))
    if not _status(draft).fallback:
        _update(draft, message=_why_one_is_missing(draft)[:_MAX_MESSAGE])


def to_create(draft: StatusDraft) -> tuple[str, ...]:
    """The names of the spares to make now."""
    if draft.phase is not Phase.RUNNING or (missing := _wanted(draft) - len(draft.spares)) <= 0:
        return ()
    obstacle = draft.observed.spare_obstacle
    if obstacle and not (obstacle.retry_at and draft.has_come(obstacle.retry_at)):
        return ()
    if sum(pod.is_busy for pod in draft.open_pods()) < draft.job.replicas:
        return ()
    return tuple(islice(unused_names(draft), missing))


def unused_names(draft: StatusDraft) -> Iterator[str]:
    """Names for new spares. They follow from the pods alone, so none is made twice."""
    used = {*(pod.name for pod in draft.observed.pods), *draft.job.moved_ranks.values()}
    return (name for name in map(draft.job.spare_name, count()) if name not in used)


def _fallback(draft: StatusDraft) -> tuple[str, str] | None:
    placement, in_place = draft.observed.placement, draft.status.in_place
    if found := why_ranks_cannot_move(draft.job):
        return found
    if placement.admission:
        return SpareFallback.QUEUE, placement.admission
    if placement.places_anew:
        return SpareFallback.SCHEDULER, placement.scheduler
    stored = _status(draft).fallback
    if not placement.scheduler and stored in (SpareFallback.QUEUE, SpareFallback.SCHEDULER):
        return stored, ""  # The scheduler was not consulted in this pass.
    if in_place and in_place.fallback in LASTING_FALLBACKS:
        return SpareFallback.NOT_IN_PLACE, ""
    return None


def _wanted(draft: StatusDraft) -> int:
    """How many spares the job keeps. An attempt that is made of new pods alone starts with none."""
    job = draft.job
    has_pods = draft.phase.is_active and (draft.status.running_time or draft.is_gathering)
    has_pods = has_pods or bool(draft.held)
    if not (can_move_ranks(draft) and has_pods and job.replicas) or draft.status.given_back:
        return 0
    return wanted_spares(job)


def _is_of_use(draft: StatusDraft, pod: Pod) -> bool:
    """Whether a spare is worth keeping. One that failed stays a while, or it would loop."""
    pod_hash = draft.observed.supervisors.pod_hashes.get(draft.job.spare_task)
    if pod.deleted or pod.fenced or not (pod.order and pod.order.pod_hash == pod_hash):
        return False
    failed = pod.has_ended and (pod.ended or pod.created)
    if failed and pod.order.program != draft.job.program:  # New code may have mended that.
        return False
    return not (failed and draft.has_come(failed + draft.timings.failed_spare))


def _predates_upgrade(pod: Pod) -> bool:
    """Whether an earlier release made this spare. It goes with its ranks, at the next restart."""
    is_older = pod.order is not None and pod.order.version != protocol.VERSION
    return is_older and pod.is_busy and not (pod.deleted or pod.fenced)


def _lost_its_node(pod: Pod) -> bool:
    return pod.disruption is not None and pod.disruption.reason == "NodeLost"


def _ranks_lack_room(draft: StatusDraft) -> bool:
    obstacle = draft.observed.obstacle
    is_refused = any(pod.is_refused for pod in draft.open_pods())
    return is_refused or bool(obstacle and obstacle.kind == "refusal")


def _why_one_is_missing(draft: StatusDraft) -> str:
    if (obstacle := draft.observed.spare_obstacle) and len(draft.spares) < _wanted(draft):
        return describe_waiting(obstacle.waiting)
    return next(filter(None, map(_trouble_of, draft.spares)), "")


def _trouble_of(spare: Pod) -> str:
    why = spare.unplaced
    refusal = parse_scheduler_message(why.message or why.reason) if why else None
    return describe_spare(spare, refusal)


def _count_gpu_time(draft: StatusDraft, running: int) -> None:
    """Add the spares' time so far to `gpuSeconds` when their number changes, in the same write."""
    if running == _status(draft).running:
        return
    if held := spare_gpu_seconds(draft.job, draft.status, draft.second):
        so_far = draft.status.gpu_seconds or GpuSeconds(0, 0)
        draft.update(
            gpu_seconds=replace(so_far, total=so_far.total + held, spare=so_far.spare + held)
        )
    _update(draft, running=running, since=draft.second if running else None)


def _status(draft: StatusDraft) -> Spares:
    return draft.status.spares or Spares()


def _update(draft: StatusDraft, **fields: object) -> None:
    spares = replace(_status(draft), **fields)
    draft.update(spares=None if spares == Spares() else spares)
