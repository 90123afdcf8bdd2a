"""Kueue's quota, through its contract for plain pods. It composes with every back end.

Kueue gates the pods, makes a Workload for them, and ungates them when that is admitted. A gang is
a pod group, admitted whole. Other pods are admitted one by one. The Workload belongs to its pods
and is never touched here: it ends when they have gone, or have ended for good.
"""

from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from sys import intern

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.pod import Pod, Queued
from gpujob.api.pod_reader import PodMetadata
from gpujob.api.quorum import Quorum
from gpujob.api.status import Status
from gpujob.api.units import parse_quantity
from gpujob.api.waiting import Waiting, WaitReason
from gpujob.gang.admission import Admission
from gpujob.gang.backend import unique_name
from gpujob.gang.kinds import Kind, Permission, Queues, QueueUsage
from gpujob.gang.reads import FindAny, named

_API = "kueue.x-k8s.io"
_VERSIONS = (f"{_API}/v1beta2", f"{_API}/v1beta1")
_WORKLOADS = tuple(Kind(version, "Workload") for version in _VERSIONS)
QUEUE_LABEL = f"{_API}/queue-name"
_INHERITED = (QUEUE_LABEL, f"{_API}/priority-class", f"{_API}/max-exec-time-seconds")
_MANAGED = f"{_API}/managed"  # A label, and a finalizer too.
_GROUP = f"{_API}/pod-group-name"
_SIZE = f"{_API}/pod-group-total-count"
_RETRIABLE = f"{_API}/retriable-in-group"


class Kueue(Admission):
    title = "Kueue"
    permissions = (Permission(_API, "workloads", "list watch"),)
    job_labels = (QUEUE_LABEL,)
    pod_label = _MANAGED

    def __init__(self) -> None:
        kinds = tuple(Kind(version, "LocalQueue") for version in _VERSIONS)
        self.queues = Queues(kinds, "localqueue", _usage, _cluster_queue)

    def read_pod(self, metadata: PodMetadata) -> Queued:
        size = metadata.annotations.get(_SIZE, "")
        return Queued(
            group=intern(metadata.labels.get(_GROUP, "")),
            size=int(size) if size.isdecimal() else 0,
            held=_MANAGED in metadata.finalizers,
            last=metadata.annotations.get(_RETRIABLE) == "false",
            system=self.title,
        )

    def applies(self, job: Job) -> bool:
        return bool(job.stored.metadata.labels.get(QUEUE_LABEL))

    def fixes_membership(self, job: Job) -> bool:
        """Kueue deletes a group's surplus pods, so a gang that is scaled must be admitted anew."""
        return job.is_gang

    def needs(self, job: Job, live: Collection[Pod]) -> FindAny | None:
        if not ((pod := _gated(live)) and pod.queued):
            return None
        topic = named(pod.namespace, pod.queued.group) if pod.queued.group else pod.uid
        return FindAny(_WORKLOADS, topic, _conditions_only)

    def waiting(self, job: Job, live: Collection[Pod], found: Sequence[Object]) -> Waiting | None:
        queue = job.stored.metadata.labels[QUEUE_LABEL]
        return why_waiting(queue, next(iter(found), None)) if _gated(live) else None

    def ignored(self, job: Job, live: Collection[Pod]) -> list[str]:
        if (pod := next(iter(live), None)) and not pod.queued:  # Its webhook has let the pod pass.
            return [f"the label {QUEUE_LABEL} (Kueue does not manage these pods)"]
        return []

    def join(
        self, job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
    ) -> Callable[[PodDraft], None]:
        labels = {k: v for k, v in job.stored.metadata.labels.items() if k in _INHERITED}
        groups = _groups(job, status, pods, starting) if job.is_gang else {}

        def join(pod: PodDraft) -> None:
            pod.labels.update(labels)
            if groups:
                pod.labels[_GROUP], size = groups[_stage(job, pod.task.name)]
                pod.annotations[_SIZE] = str(size)

        return join

    def release(self, pods: Collection[Pod], attempt: int | None) -> list[tuple[Pod, Object]]:
        # Kueue keeps a deleted member until its replacement exists, which needs its name.
        held = (pod for pod in pods if pod.deleted and pod.queued and pod.queued.held)
        let_go: Object = {"metadata": {"$deleteFromPrimitiveList/finalizers": [_MANAGED]}}
        close: Object = {"metadata": {"annotations": {_RETRIABLE: "false"}}}
        return [(pod, let_go) for pod in held] + [
            (pod, close) for pod in pods_to_mark_last(pods, attempt)
        ]


def _gated(pods: Collection[Pod]) -> Pod | None:
    return next((pod for pod in pods if pod.is_gated and pod.queued), None)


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


def pods_to_mark_last(pods: Collection[Pod], attempt: int | None) -> list[Pod]:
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


def _conditions_only(workload: Object) -> Object:
    """A Workload holds whole pod templates, and an owner for each pod."""
    metadata = {k: v for k, v in workload["metadata"].items() if k != "ownerReferences"}
    conditions = workload.get("status", {}).get("conditions", ())
    return {"metadata": metadata, "status": {"conditions": conditions}}


def _cluster_queue(queue: Object) -> tuple[Kind, str] | None:
    name = queue.get("spec", {}).get("clusterQueue")
    return (Kind(queue["apiVersion"], "ClusterQueue"), name) if name else None


def _usage(queue: Object, resource: str) -> QueueUsage:
    """A ClusterQueue has the quota. A LocalQueue knows only its own share of what is in use."""

    def amounts(flavors: Sequence[Object], field: str) -> list[Decimal]:
        entries = (entry for flavor in flavors for entry in flavor["resources"])
        return [parse_quantity(e.get(field, 0)) for e in entries if e["name"] == resource]

    status, groups = queue.get("status", {}), queue["spec"].get("resourceGroups", ())
    limits = amounts([flavor for group in groups for flavor in group["flavors"]], "nominalQuota")
    return QueueUsage(
        used=sum(amounts(status.get("flavorsReservation", ()), "total"), Decimal()),
        limit=sum(limits, Decimal()) if limits else None,
        waiting=status.get("pendingWorkloads", 0),
        admitted=status.get("admittedWorkloads", 0),
    )


ADMISSION = Kueue()
