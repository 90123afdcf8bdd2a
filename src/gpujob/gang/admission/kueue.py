"""Kueue's quota, through its contract for plain pods. It composes with every back end.

Kueue gates the pods, makes a Workload for them, and ungates them when that is admitted. A gang is
a pod group, admitted whole. Other pods are admitted one by one. The Workload belongs to its pods
and is never touched here: it ends when they have gone, or have ended for good.
"""

from collections.abc import Callable, Collection

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.pod import KUEUE_PREFIX, Pod
from gpujob.api.quorum import Quorum
from gpujob.api.status import Status
from gpujob.api.waiting import Waiting, WaitReason
from gpujob.gang.backend import Kind, unique_name

WORKLOADS = (Kind("kueue.x-k8s.io/v1beta2", "Workload"), Kind("kueue.x-k8s.io/v1beta1", "Workload"))
QUEUE_LABEL = f"{KUEUE_PREFIX}queue-name"
UNMANAGED = f"the label {QUEUE_LABEL} (Kueue does not manage these pods)"
_INHERITED = (QUEUE_LABEL, f"{KUEUE_PREFIX}priority-class", f"{KUEUE_PREFIX}max-exec-time-seconds")

LET_GO: Object = {"metadata": {"$deleteFromPrimitiveList/finalizers": [f"{KUEUE_PREFIX}managed"]}}
"""The strategic patch for `awaiting_replacement`."""
CLOSE: Object = {"metadata": {"annotations": {f"{KUEUE_PREFIX}retriable-in-group": "false"}}}
"""The patch for `closers`."""


def queue_of(job: Job) -> str:
    return job.stored.metadata.labels.get(QUEUE_LABEL, "")


def fixes_membership(job: Job) -> bool:
    """Kueue deletes a group's surplus pods, so a gang that is scaled must be admitted anew."""
    return job.is_gang and bool(queue_of(job))


def joiner(
    job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
) -> Callable[[PodDraft], None]:
    """`pods` are those of this attempt."""
    labels = {k: v for k, v in job.stored.metadata.labels.items() if k in _INHERITED}
    groups = _groups(job, status, pods, starting) if job.is_gang else {}

    def join(pod: PodDraft) -> None:
        pod.labels.update(labels)
        if groups:
            name, size = groups[_stage(job, pod.task.name)]
            pod.labels[f"{KUEUE_PREFIX}pod-group-name"] = name
            pod.annotations[f"{KUEUE_PREFIX}pod-group-total-count"] = str(size)

    return join


def _stage(job: Job, task: str) -> str:
    """A group is admitted only once all its pods exist, so a task that waits has its own."""
    return task if task in job.tasks and dependencies(job.tasks[task]) else ""


def _groups(
    job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
) -> dict[str, tuple[str, int]]:
    sizes: dict[str, int] = {}
    for task, count in Quorum.of(job, status, starting).unfinished.items():
        sizes[_stage(job, task)] = sizes.get(_stage(job, task), 0) + count
    living = {}
    for pod in (pod for pod in pods if not pod.deleted):
        if pod.queued and pod.queued.held and pod.queued.group:
            living[_stage(job, pod.task)] = (pod.queued.group, pod.queued.size)
        elif not pod.has_ended:  # It started before the job was given a queue.
            sizes[_stage(job, pod.task)] -= 1
    # A replacement takes its predecessor's place and quota. With no member left, the Workload is
    # on its way out, and would take newcomers with it.
    run: list[object] = [0, 0, 0, None]
    if status:
        given = status.given_back.retry_at if status.given_back else None
        run = [status.attempt, status.retry_count, status.disruption_count, given]
    fresh = {stage: (unique_name(job, stage, *run), max(1, size)) for stage, size in sizes.items()}
    return fresh | living


def awaiting_replacement(pods: Collection[Pod]) -> list[Pod]:
    """Kueue keeps a deleted member until its replacement exists, which needs its name."""
    return [pod for pod in pods if pod.deleted and pod.queued and pod.queued.held]


def closers(pods: Collection[Pod], attempt: int | None) -> list[Pod]:
    """One ended pod of each group that is over, but keeps its quota for replacements.

    `attempt` is the one that is going on, if any. Deleting the Workload would free the quota too,
    but Kueue would then delete the failed pod that the user wants to look at.
    """
    open_groups: dict[str, Pod] = {}
    closed = set()
    for pod in pods:
        if pod.queued and pod.queued.group and not pod.deleted and pod.attempt != attempt:
            if pod.queued.last:
                closed.add(pod.queued.group)
            elif pod.has_ended and pod.queued.held:
                open_groups.setdefault(pod.queued.group, pod)
    return [pod for group, pod in open_groups.items() if group not in closed]


def why_waiting(queue: str, workload: Object | None) -> Waiting:
    conditions = {c["type"]: c for c in (workload or {}).get("status", {}).get("conditions", ())}
    steps = (conditions.get(step, {}) for step in ("QuotaReserved", "Admitted"))
    objections = (step.get("message") for step in steps if step.get("status") == "False")
    detail = next(filter(None, objections), "")
    return Waiting(WaitReason.QUEUED, system="Kueue", queue=queue, detail=detail)
