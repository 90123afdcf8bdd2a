"""NVIDIA's KAI: one PodGroup, with a sub-group for each task if tasks have their own minimums."""

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.quorum import Quorum, is_composite
from gpujob.gang import features
from gpujob.gang.backend import (
    Backend,
    GroupPlan,
    GroupState,
    group_priority_class,
    inherited_metadata,
    manifest,
    template_labels,
    unique_name,
    unschedulable,
)
from gpujob.gang.features import Feature
from gpujob.gang.kinds import Kind, Permission

_POD_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup")
_PREFIX = "kai.scheduler/"
_QUEUE = f"{_PREFIX}queue"
_NODE_POOL = f"{_PREFIX}node-pool"
_PREEMPTIBILITY = f"{_PREFIX}preemptibility"
_REGROUPED = "KAI has moved the pods to groups of its own: gangs need KAI 0.15 or later"
_OPTIONAL_FIELDS = {"subGroups": Feature.TASK_MINIMUM, "topologyConstraint": Feature.TOPOLOGY}


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    found = next(iter(state.found), None)
    name = found["metadata"]["name"] if found else unique_name(job)
    queue = job.spec.queue or _label(job, _QUEUE) or "default-queue"
    # KAI takes these from the group alone, where its own pod grouper would have put them.
    priority_class, other_classes = group_priority_class(job)
    pool = {_NODE_POOL: shard} if (shard := _label(job, _NODE_POOL)) else {}
    quorum = Quorum.of(job, state.status, state.starting)
    # Pods carry their sub-group's name, so a group that exists keeps its shape.
    divided = "subGroups" in found["spec"] if found else _suits_sub_groups(job)
    sub_groups = [{"name": task, "minMember": count} for task, count in quorum.minimums.items()]
    spec = {
        "queue": queue,
        "minMember": quorum.size,
        "priorityClassName": _label(job, "priorityClassName") or priority_class,
        "preemptibility": _label(job, _PREEMPTIBILITY),
        "subGroups": sub_groups if divided else None,
        "topologyConstraint": _topology(job),
    }
    group = manifest(_POD_GROUP, name, spec)
    group["metadata"] |= inherited_metadata(job)
    group["metadata"]["labels"] |= pool

    def join(pod: PodDraft) -> None:
        pod.annotations["pod-group-name"] = name
        pod.annotations[f"{_PREFIX}skip-podgrouper"] = "true"
        pod.labels.update({_QUEUE: queue, **pool})
        if divided:
            pod.labels[f"{_PREFIX}subgroup-name"] = pod.task.name

    sent = {feature for field, feature in _OPTIONAL_FIELDS.items() if field in group["spec"]}
    honoured = {Feature.QUEUE, *sent} - features.pruned(group, found, _OPTIONAL_FIELDS)
    words = _objection((found or {}).get("status", {}))
    waiting = unschedulable(group, words, "KAI")
    ours = (pod for pod in state.pods if pod.owner and pod.owner.uid == job.uid)
    return GroupPlan(
        join,
        [group],
        waiting=waiting,
        ignored=[*features.ignored(job, honoured), *other_classes, *_other_labels(job, queue)],
        regrouped=_REGROUPED if any(pod.group not in ("", name) for pod in ours) else "",
    )


def _label(job: Job, key: str) -> str | None:
    """The job's own, or else that of its first template that has one."""
    marked = (job.stored.metadata.labels, *map(template_labels, job.tasks.values()))
    return next((labels[key] for labels in marked if key in labels), None)


def _other_labels(job: Job, queue: str) -> list[str]:
    """Name the tasks' labels that differ from the group's, which has only one value of each."""
    chosen = {key: _label(job, key) for key in (_NODE_POOL, _PREEMPTIBILITY)} | {_QUEUE: queue}
    return [
        f"the label {key} of task {name}"
        for name, task in job.tasks.items()
        for key, value in chosen.items()
        if template_labels(task).get(key, value) != value
    ]


def _suits_sub_groups(job: Job) -> bool:
    """Whether the job's PodGroup should get a sub-group for each task.

    Every pod then needs a sub-group, and the gang waits for every sub-group. So each task must have
    a minimum, and depend on no other.
    """
    needed = all(task.gang_minimum and not dependencies(task) for task in job.tasks.values())
    return is_composite(job) and needed and bool(features.task_minimums_if_kept(job))


def _topology(job: Job) -> Object | None:
    """The PodGroup's `topologyConstraint`, or None unless the job names a Topology and a level.

    A level means something only within one of the cluster's Topology objects.
    """
    constraints = job.spec.scheduling.scheduling_constraints if job.spec.scheduling else None
    topology = job.stored.metadata.annotations.get(f"{_PREFIX}topology")
    if not (topology and constraints and constraints.topology):
        return None
    return {"topology": topology, "requiredTopologyLevel": constraints.topology[0].key}


def _objection(status: Object) -> str:
    for condition in reversed(status.get("schedulingConditions", ())):
        if (
            condition.get("type") == "UnschedulableOnNodePool"
            and condition.get("status") != "False"
        ):
            reasons = condition.get("reasons") or [condition]  # Older releases have one, inline.
            return "; ".join(r.get("message") or r.get("reason", "") for r in reasons).strip()
    return ""


BACKEND = Backend(
    "kai",
    "KAI",
    _arrange,
    preference=30,
    kinds=((_POD_GROUP,),),
    permissions=(Permission("scheduling.run.ai", "podgroups"),),
    scheduler_name="kai-scheduler",
    has_queues=True,
)
