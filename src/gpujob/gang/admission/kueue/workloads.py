"""What a Workload says, and how one outlives the pods that Kueue has preempted."""

from collections.abc import Collection

from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.gang.admission.kueue.groups import roles, stages


def summary(workload: Object) -> Object:
    """A Workload cut down for a cache: no pod templates, and only its newest pod as an owner."""
    metadata, status = workload["metadata"], workload.get("status", {})
    return {
        "metadata": metadata | {"ownerReferences": metadata.get("ownerReferences", [])[-1:]},
        "status": {key: status.get(key, ()) for key in ("conditions", "reclaimablePods")},
    }


def why_waiting(queue: str, workload: Object | None) -> Waiting:
    steps = (_condition(workload or {}, step) for step in ("QuotaReserved", "Admitted"))
    objections = (step.get("message") for step in steps if step.get("status") == "False")
    detail = next(filter(None, objections), "")
    return Waiting(WaitReason.QUEUED, system="Kueue", queue=queue, detail=detail)


def last_deleted(job: Job, pods: Collection[Pod]) -> Pod | None:
    """The member that could hold a place: its group must have another, which can come first."""
    deleted = (pod for pod in pods if pod.deleted and pod.queued and pod.queued.held)
    able = (
        pod
        for pod in deleted
        if pod.queued and pod.queued.size > 1 and pod.task in job.tasks
        if not dependencies(job.tasks[pod.task])
    )
    return max(able, key=lambda pod: (pod.task, pod.index), default=None)


def place_holder(job: Job, pods: Collection[Pod], workload: Object) -> Pod | None:
    """The old pod that must stay so that a preempted job keeps its place in the queue, if any.

    A Workload's age is its place in the queue, and the Workload goes with its last pod. New pods
    need the old ones' names. So one old pod stays until Kueue has adopted a new one.
    """
    if not ((pod := last_deleted(job, pods)) and (member := pod.queued)):
        return None
    stage_of = stages(job)
    peers = (task for task, stage in stage_of.items() if stage == stage_of.get(pod.task))
    size = sum(job.tasks[task].replicas for task in peers)
    if (member.size, member.role) != (size, roles(job).get(pod.task)):
        return None  # The job has been edited.
    # Kueue counts a pod that exits 0 as done, even if it was told to stop.
    if pod.phase == "Succeeded" or workload["status"].get("reclaimablePods"):
        return None
    if _condition(workload, "Finished").get("status") == "True":
        return None
    members = (other for other in pods if other.queued and other.queued.group == member.group)
    if newcomers := {new.uid for new in members if new.attempt > pod.attempt and not new.deleted}:
        owners = workload["metadata"].get("ownerReferences", ())
        return None if any(owner["uid"] in newcomers for owner in owners) else pod
    evicted = _condition(workload, "Evicted")
    return pod if (evicted.get("status"), evicted.get("reason")) == ("True", "Preempted") else None


def _condition(workload: Object, kind: str) -> Object:
    conditions = workload.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == kind), {})
