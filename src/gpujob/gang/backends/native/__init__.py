"""Kubernetes' own Workload API, from 1.35 to 1.37: whose Workload applies, and what is lost."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

from gpujob import workloadbuilder as wb
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Object, fingerprint
from gpujob.api.names import GROUP
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.resource import OwnerReference
from gpujob.gang import features
from gpujob.gang.backend import (
    Backend,
    GroupPlan,
    GroupState,
    names_own_group,
    parent_of,
    unique_name,
)
from gpujob.gang.backends.native.pod_groups import PodGroups, policy_of, templates
from gpujob.gang.backends.native.workload import Compiled, compile_job
from gpujob.gang.features import Feature
from gpujob.gang.kinds import Kind, Permission

_TEMPLATE = "scheduling.k8s.io/group-template-name"
_PARENT_GROUP = (  # The proposals disagree on the spelling.
    "scheduling.k8s.io/parent-compositepodgroup",
    "scheduling.k8s.io/parent-composite-podgroup",
)
_SHAPE = f"{GROUP}/shape"
_GATED_BLOCKS = ("schedulingConstraints", "disruptionMode", "resourceClaims")
_COMPOSITE = Kind(wb.ApiVersion.V1ALPHA3, "CompositePodGroup")


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    if names_own_group(job):
        return GroupPlan(ignored=_overridden(job), other_quorum=True)
    if not (parent := parent_of(job)):
        try:
            return _alone(job, state)
        except InvalidJob as invalid:
            hold = Waiting(WaitReason.WORKLOAD_INVALID, detail=str(invalid))
            return GroupPlan(objects=state.found, hold=hold)
    if template := job.stored.metadata.annotations.get(_TEMPLATE):
        return _delegated(job, state, parent, template)
    # The groups are the parent's to make, and it has put these pods in none.
    return GroupPlan(
        ignored=features.ignored(job, features.task_minimums_if_kept(job)), atomic=False
    )


def _alone(job: Job, state: GroupState) -> GroupPlan:
    version = wb.ApiVersion(state.kinds[0].api_version)
    compiled = compile_job(job, composites=_COMPOSITE in state.kinds)
    fresh = wb.convert(compiled.workload, version) or {}
    resizable = version in (wb.ApiVersion.V1BETA1, wb.ApiVersion.V1ALPHA3)
    # An edit to anything frozen gives a new name, so the new objects need not wait for the old.
    shape = fingerprint(_without_counts(fresh) if resizable else fresh)
    fresh["metadata"] = {"name": unique_name(job, shape), "annotations": {_SHAPE: shape}}

    ours = [w for w in state.found if w["kind"] == "Workload" and _refers_to(w, job.name)]
    current = next((workload for workload in ours if _shape_of(workload, shape) == shape), None)
    ignored = compiled.ignored + _lost(compiled, version)
    if current:
        workload = _resized(current, fresh) if resizable else current
        ignored += _dropped(compiled, fresh, current)
    elif ours and state.occupied:
        workload = ours[0]
        ignored.append("the last edit to the gang's size, policy or priority (until a restart)")
    else:
        workload = fresh
    group_plan = PodGroups(job, state, workload).of_own_workload()
    gang = job.spec.scheduling.gang if job.spec.scheduling else None
    return replace(
        group_plan,
        objects=[workload, *group_plan.objects],
        ignored=ignored,
        other_quorum=bool(gang and gang.min_group_count),
    )


def _delegated(job: Job, state: GroupState, parent: OwnerReference, template: str) -> GroupPlan:
    owner = f"{parent.kind}/{parent.name}"
    # A reference has no UID, and the Workload of a deleted namesake may linger.
    inherited = (w for w in state.inherited if _owner_uid(w) in (parent.uid, None))
    if (workload := next(inherited, None)) is None:
        return GroupPlan(
            objects=state.found, hold=Waiting(WaitReason.WORKLOAD_MISSING, owner=owner)
        )
    annotations = job.stored.metadata.annotations
    above = next(filter(None, map(annotations.get, _PARENT_GROUP)), None)
    try:
        group_plan = PodGroups(job, state, workload).of_template(template, above)
    except wb.BuildError as error:
        hold = Waiting(WaitReason.WORKLOAD_INVALID, owner=owner, detail=str(error))
        return GroupPlan(objects=state.found, hold=hold)
    return replace(group_plan, ignored=_overridden(job), other_quorum=True)


def _overridden(job: Job) -> list[str]:
    """The paths of the job's fields that have no effect, if its pods join someone else's group.

    That group decides, whatever the job's own blocks say.
    """
    owners = [("spec", job.spec), *((f"spec.tasks[{i}]", t) for i, t in enumerate(job.spec.tasks))]
    stated = [f"{path}.scheduling" for path, owner in owners if getattr(owner, "scheduling", None)]
    others = features.ignored(job, {Feature.TASK_MINIMUM})
    return stated + [path for path in others if ".scheduling." not in path]


def _owner_uid(workload: Object) -> str | None:
    owners = workload["metadata"].get("ownerReferences", ())
    return next((owner["uid"] for owner in owners if owner.get("controller")), None)


def _refers_to(workload: Object, name: str) -> bool:
    return bool(workload["spec"].get("controllerRef", {}).get("name") == name)


def _shape_of(workload: Object, default: str) -> object:
    return workload["metadata"].get("annotations", {}).get(_SHAPE, default)


def _gangs(workload: Object) -> Iterator[tuple[str, Object]]:
    for template in templates(workload["spec"]):
        if "minCount" in (gang := policy_of(template).get("gang", {})):
            yield template["name"], gang


def _without_counts(workload: Object) -> Object:
    copy = deepcopy(workload)
    for _, gang in _gangs(copy):
        del gang["minCount"]
    return copy


def _resized(current: Object, fresh: Object) -> Object:
    """A copy of the stored Workload, with the gang sizes of `fresh`.

    It is built on the stored spec, so that what the server filled in or dropped is no difference.
    """
    counts = dict(_gangs(fresh))
    resized = current | {"spec": deepcopy(current["spec"])}
    for name, gang in _gangs(resized):
        gang.update(counts.get(name, {}))
    return resized


def _lost(compiled: Compiled, version: wb.ApiVersion) -> list[str]:
    lost = wb.lost_blocks(compiled.workload, version)
    # A lost priority class is not reported, since pods keep theirs where a group cannot have one.
    return [f"{compiled.paths[name]}.{block}" for name, block in lost if block in _GATED_BLOCKS]


def _dropped(compiled: Compiled, sent: Object, stored: Object) -> list[str]:
    """The paths of the blocks that were sent in the Workload, and that the server did not store.

    A server drops a field whose feature gate is off, and says nothing.
    """
    kept = {template["name"]: template for template in templates(stored["spec"])}
    return [
        f"{compiled.paths[template['name']]}.{block}"
        for template in templates(sent["spec"])
        for block in _GATED_BLOCKS
        if template.get(block) not in (None, "Pod", {"single": {}})
        and block not in kept.get(template["name"], {})
    ]


def _both(version: wb.ApiVersion) -> tuple[Kind, ...]:
    return Kind(version, "Workload"), Kind(version, "PodGroup")


BACKEND = Backend(
    "native",
    "Kubernetes' Workload API",
    _arrange,
    preference=10,
    kinds=(
        (*_both(wb.ApiVersion.V1BETA1), _COMPOSITE),
        _both(wb.ApiVersion.V1BETA1),
        (*_both(wb.ApiVersion.V1ALPHA3), _COMPOSITE),
        _both(wb.ApiVersion.V1ALPHA3),
        _both(wb.ApiVersion.V1ALPHA2),
        (Kind(wb.ApiVersion.V1ALPHA1, "Workload"),),
    ),
    permissions=(Permission("scheduling.k8s.io", "workloads podgroups compositepodgroups"),),
    reserves=lambda group: bool(group["spec"].get("resourceClaims")),
    survives_suspension=True,
    if_not_atomic="Before 1.37, kube-scheduler needs the feature gate GangScheduling",
)
