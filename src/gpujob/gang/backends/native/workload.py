"""Compiles a job's `scheduling` blocks into a Workload, through the builder."""

from dataclasses import dataclass, replace

from gpujob import workloadbuilder as wb
from gpujob.api.job import Job, dependencies
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.quorum import Quorum, is_composite
from gpujob.api.types.scheduling import Scheduling
from gpujob.api.types.spec import TaskSpec
from gpujob.gang import features
from gpujob.gang.backend import group_priority_class
from gpujob.gang.features import Feature

_MOST_TASKS = 8  # The API's limit on the templates in one list.
_BASIC = wb.SchedulingPolicy(basic=wb.BasicPolicy())
_GANG = wb.SchedulingPolicy(gang=wb.GangPolicy())
_IN_ONE_GROUP = {Feature.TOPOLOGY, Feature.DISRUPT_ALL, Feature.CLAIM_TEMPLATE}
_IN_A_TREE = {
    Feature.TOPOLOGY,
    Feature.DISRUPT_ALL,
    Feature.GROUP_COUNT,
    Feature.TASK_MINIMUM,
    Feature.TASK_TOPOLOGY,
    Feature.TASK_DISRUPT_ALL,
    Feature.TASK_CLAIM_TEMPLATE,
}


@dataclass(frozen=True)
class Compiled:
    workload: Object
    """As 1.37 spells it, with no metadata but a name."""
    paths: dict[str, str]
    """Where the user wrote each template's blocks."""
    ignored: list[str]


def compile_job(job: Job, *, composites: bool) -> Compiled:
    """Build the job's Workload and its groups. Raises `InvalidJob` for what the builder refuses."""
    # The scheduler refuses a pod whose priority differs from its group's.
    priority_class, other_classes = group_priority_class(job)
    if composites and is_composite(job) and len(job.tasks) <= _MOST_TASKS:
        root = _tree(job, priority_class)
        ignored = features.ignored(job, _IN_A_TREE) + _flat_counts(job)
    else:
        root = _one_group(job, priority_class)
        ignored = features.ignored(job, _IN_ONE_GROUP)
    ignored += other_classes
    builder = wb.Builder(
        root,
        name=job.name,
        namespace="",
        owner={"apiVersion": job.stored.api_version, "kind": job.stored.kind, "name": job.name},
        allowed_policies={"basic", "gang"},
        allowed_disruption_modes={"single", "all"},
    )
    if errors := builder.validate():
        raise InvalidJob(*(Mistake((error.field,), error.message) for error in errors))
    workload = builder.workload() | {"metadata": {"name": job.name}}
    return Compiled(workload, {item.name: item.path for item in (root, *root.children)}, ignored)


def _one_group(job: Job, priority_class: str | None) -> wb.Item:
    given = job.spec.scheduling or Scheduling()
    policy = _GANG if job.is_gang or _disrupts_all(given) else _BASIC
    return wb.Item(
        name="job",
        path="spec.scheduling",
        defaults=wb.Config(scheduling_policy=policy, priority_class_name=priority_class),
        input=_leaf_input(given),
        callbacks=[wb.default_min_count(Quorum.of(job).size)],
    )


def _tree(job: Job, priority_class: str | None) -> wb.Item:
    given = job.spec.scheduling or Scheduling()
    policy = _GANG if job.is_gang or _disrupts_all(given) else _BASIC
    defaults = wb.Config(scheduling_policy=policy, priority_class_name=priority_class)
    children = [
        _leaf(task, f"spec.tasks[{position}].scheduling", defaults, given)
        for position, task in enumerate(job.spec.tasks)
    ]
    needed = sum(task.minimum > 0 and not dependencies(task) for task in job.spec.tasks)
    count = given.gang.min_group_count if given.gang else None
    stated = wb.CompositeSchedulingPolicy(gang=wb.CompositeGangPolicy(min_group_count=count))
    return wb.Item(
        name=next(n for i in range(_MOST_TASKS + 1) if (n := f"job{i or ''}") not in job.tasks),
        path="spec.scheduling",
        defaults=defaults,
        input=wb.CompositeInput(
            scheduling_policy=stated if given.gang else None,
            scheduling_constraints=given.scheduling_constraints,
            disruption_mode=given.disruption_mode,
        ),
        callbacks=[wb.default_min_count(max(1, needed))],
        children=children,
    )


def _leaf(task: TaskSpec, path: str, defaults: wb.Config, parent: Scheduling) -> wb.Item:
    given = task.scheduling or Scheduling()
    if _disrupts_all(given):
        defaults = replace(defaults, scheduling_policy=_GANG)
    if _disrupts_all(parent) and not given.is_basic:  # A parent can go whole only if they do.
        defaults = replace(defaults, disruption_mode=parent.disruption_mode)
    return wb.Item(
        name=task.name,
        path=path,
        defaults=defaults,
        input=_leaf_input(given),
        callbacks=[wb.default_min_count(max(1, task.gang_minimum))],
    )


def _leaf_input(given: Scheduling) -> wb.Input:
    policy = _BASIC if given.is_basic else None
    if given.gang:
        policy = wb.SchedulingPolicy(gang=wb.GangPolicy(min_count=given.gang.min_count))
    return wb.Input(
        scheduling_policy=policy,
        scheduling_constraints=given.scheduling_constraints,
        disruption_mode=given.disruption_mode,
        resource_claims=given.resource_claims,
    )


def _disrupts_all(given: Scheduling) -> bool:
    return bool(given.disruption_mode and given.disruption_mode.all)


def _flat_counts(job: Job) -> list[str]:
    """The paths of the fields that set a minimum of the whole job's pods, to report as ignored.

    A composite counts groups, so such a count has no place in it.
    """
    gang = job.spec.scheduling.gang if job.spec.scheduling else None
    if gang and gang.min_count:
        return ["spec.scheduling.schedulingPolicy.gang.minCount"]
    implied = (None, 0, sum(task.minimum for task in job.spec.tasks))
    return [] if job.spec.min_available in implied else ["spec.minAvailable"]
