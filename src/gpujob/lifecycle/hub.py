"""Chooses the pod whose supervisor hears from all the others, and remembers the pods they lost."""

from msgspec.structs import replace

from gpujob.api.facts import supervision
from gpujob.api.pods.record import Pod
from gpujob.api.types.recovery import ElectedHub, InPlace
from gpujob.lifecycle.status_draft import StatusDraft

_MOST_LOST_PODS = 64  # The supervisors report any others again.


def settle(draft: StatusDraft) -> None:
    """Store the hub and the lost pods. It must run once the pods that stay are known."""
    if not supervision.asks_for_in_place(draft.job):
        return
    lost = sorted(pod.uid for pod in draft.pods if pod.fenced)[:_MOST_LOST_PODS]
    in_place = replace(draft.status.in_place or InPlace(), hub=_choose(draft), lost=tuple(lost))
    draft.update(in_place=None if in_place == InPlace() else in_place)


def elected(draft: StatusDraft) -> ElectedHub | None:
    """The hub that an earlier decision put in the first pod's stead, if there is one."""
    stored = draft.job.stored.status
    return stored.in_place.hub if stored and stored.in_place else None


def _choose(draft: StatusDraft) -> ElectedHub | None:
    """The present hub if it still serves, or else a running pod. None is the first pod."""
    pods = [*draft.kept, *draft.held, *draft.open_pods()]
    if not all(map(supervision.has_heartbeats, pods)):
        return None
    if _still_serves(draft, pods):
        return elected(draft)
    tasks = list(draft.task_states)
    running = (pod for pod in pods if _is_up(pod) and pod.address)
    heard = draft.observed.supervisors.heard_member  # Any other may have been lost with the hub.
    pod = min(running, key=lambda p: (p.uid != heard, tasks.index(p.task), p.index), default=None)
    return ElectedHub(pod.name, pod.uid, pod.address) if pod else None


def _still_serves(draft: StatusDraft, pods: list[Pod]) -> bool:
    """Whether the hub is up, is about to be, or has only just succeeded."""
    pod = supervision.hub_among(draft.job, elected(draft), draft.pods)
    if pod is None:
        return False
    if pod.phase == "Succeeded":  # The others usually follow, and a new hub costs each a write.
        due = (pod.ended or draft.now) + draft.timings.without_hub
        return pod.attempt == draft.status.attempt and not draft.has_come(due)
    is_coming = pod.phase == "Pending" and not (draft.is_gathering and _is_late(draft, pod))
    # A finished container counts too: a kubelet reports its success some time before the pod's.
    return pod in pods and (_is_up(pod) or is_coming or bool(pod.finished))


def _is_late(draft: StatusDraft, pod: Pod) -> bool:
    """Whether a pending hub keeps an attempt from finding out that it could begin without it."""
    is_elastic = draft.job.min_replicas < draft.job.replicas
    return pod.is_refused or (is_elastic and draft.has_come(pod.created + draft.timings.stragglers))


def _is_up(pod: Pod) -> bool:
    return (pod.is_busy or pod.awaits_order) and not (pod.fenced or pod.told_to_stop)
