"""Volcano: one PodGroup, which its scheduler must admit before any pod is created."""

import msgspec

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.names import PARTITION_LABEL
from gpujob.api.pods.requests import quota_usage
from gpujob.api.quorum import Quorum, total
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.scheduling import NetworkTopology
from gpujob.api.types.spec import TaskSpec
from gpujob.api.units import parse_quantity
from gpujob.gang import features
from gpujob.gang.backend import (
    Backend,
    GroupPlan,
    GroupState,
    inherited_metadata,
    manifest,
    unschedulable,
)
from gpujob.gang.features import Feature
from gpujob.gang.kinds import Kind, Permission, Queues, QueueUsage

_POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup")
_TASK = "volcano.sh/task-spec"
_PARTITION = "volcano.sh/partition-id"
_NEWER_FIELDS = {"networkTopology": Feature.NETWORK_TOPOLOGY, "subGroupPolicy": Feature.PARTITIONS}
_HONOURED = {Feature.QUEUE, Feature.NUMA, *_NEWER_FIELDS.values()}


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    found = next(iter(state.found), None)
    group = _pod_group(job, state, found)
    name = group["metadata"]["name"]

    def join(pod: PodDraft) -> None:
        pod.annotations["scheduling.k8s.io/group-name"] = name
        pod.annotations["volcano.sh/queue-name"] = group["spec"]["queue"]
        pod.labels[_TASK] = pod.annotations[_TASK] = pod.task.name
        if PARTITION_LABEL in pod.labels:
            pod.labels[_PARTITION] = pod.labels[PARTITION_LABEL]

    status = (found or {}).get("status", {})
    honoured = _HONOURED - features.pruned(group, found, _NEWER_FIELDS)
    return GroupPlan(
        join,
        [group],
        hold=_why_not_admitted(status, group),
        waiting=unschedulable(group, _objection(status), "Volcano"),
        ignored=features.ignored(job, honoured | features.task_minimums_if_kept(job)),
    )


def _pod_group(job: Job, state: GroupState, found: Object | None) -> Object:
    quorum = Quorum.of(job, state.status, state.starting)
    usage = {name: quota_usage(task.template["spec"]) for name, task in job.tasks.items()}
    by_priority = sorted(job.tasks.values(), key=lambda task: -_priority(job, task, state))
    members = quorum.members([task.name for task in by_priority])
    spec = {
        "minMember": quorum.size,
        "minTaskMember": quorum.minimums,
        "minResources": total(
            members, usage, (found or {}).get("spec", {}).get("minResources", {})
        ),
        "queue": job.spec.queue or "default",
        "priorityClassName": job.spec.priority_class_name,
        "networkTopology": _topology(job.spec.network_topology),
        "subGroupPolicy": list(filter(None, (_sub_group(t, quorum) for t in job.tasks.values()))),
    }
    name = found["metadata"]["name"] if found else f"{job.name}-{job.uid or 'xxxxx'}"
    group = manifest(_POD_GROUP, name, spec)
    group["metadata"] |= inherited_metadata(job)
    return group


def _priority(job: Job, task: TaskSpec, state: GroupState) -> int:
    name = task.template["spec"].get("priorityClassName") or job.spec.priority_class_name
    return state.priorities.get(name or "", 0)


def _sub_group(task: TaskSpec, quorum: Quorum) -> Object | None:
    if not (partitions := task.partition_policy):
        return None
    possible = (
        0 if dependencies(task) else quorum.unfinished[task.name] // partitions.partition_size
    )
    policy = {
        "name": task.name,
        "subGroupSize": partitions.partition_size,
        "minSubGroups": min(partitions.min_partitions, possible),
        "labelSelector": {"matchLabels": {_TASK: task.name}},
        "matchLabelKeys": [_PARTITION],
        "networkTopology": _topology(partitions.network_topology),
    }
    return {key: value for key, value in policy.items() if value is not None}


def _topology(topology: NetworkTopology | None) -> Object | None:
    return {"mode": "hard", **msgspec.to_builtins(topology)} if topology else None


def _why_not_admitted(status: Object, group: Object) -> Waiting | None:
    if status.get("phase") not in (None, "", "Pending"):
        return None
    return Waiting(
        WaitReason.QUEUED,
        group["kind"],
        group["metadata"]["name"],
        system="Volcano",
        queue=group["spec"]["queue"],
        detail=_objection(status),
    )


def _objection(status: Object) -> str:
    """Why Volcano cannot place the group. It keeps old conditions, so only the newest counts."""
    true = [c for c in status.get("conditions", ()) if c.get("status") == "True"]
    newest: Object = max(reversed(true), key=lambda c: c.get("lastTransitionTime", ""), default={})
    if newest.get("type") != "Unschedulable":
        return ""
    return str(newest.get("message") or newest.get("reason", ""))


def _usage(queue: Object, resource: str) -> QueueUsage:
    status, limit = queue.get("status", {}), queue.get("spec", {}).get("capability", {})
    state = status.get("state", "Open")
    return QueueUsage(
        parse_quantity(status.get("allocated", {}).get(resource, 0)),
        parse_quantity(limit[resource]) if resource in limit else None,
        closed="" if state == "Open" else state,
    )


BACKEND = Backend(
    "volcano",
    "Volcano",
    _arrange,
    preference=20,
    kinds=((_POD_GROUP,),),
    permissions=(Permission("scheduling.volcano.sh", "podgroups"),),
    scheduler_name="volcano",
    has_queues=True,
    queues=Queues((Kind(_POD_GROUP.api_version, "Queue"),), "queue.scheduling.volcano.sh", _usage),
    ranks_tasks=True,
    admits_groups=True,
)
