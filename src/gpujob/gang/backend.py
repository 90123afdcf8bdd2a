"""What every scheduler's module is given, and what it answers."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import MAX_NAME_LENGTH
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.resource import OwnerReference
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import Status
from gpujob.gang.kinds import Kind, Permission, Queues

_TRACKING = re.compile(
    r"(?:^|\.)(?:argocd\.argoproj\.io|fluxcd\.io|helm\.sh|kapp\.k14s\.io|gpucloud\.dev"
    r"|(?:kubectl|applyset)\.kubernetes\.io|config\.k8s\.io|pulumi\.com)/"
    r"|^app\.kubernetes\.io/(?:instance|managed-by)$"
)


@dataclass(frozen=True)
class GroupState:
    """What is known around one job. By default, nothing has happened yet."""

    kinds: tuple[Kind, ...] = ()
    """The one of the back end's `kinds` that the cluster serves."""
    status: Status | None = None
    found: Sequence[Object] = ()
    """The objects of those kinds that the job controls, oldest first."""
    inherited: Sequence[Object] = ()
    """The Workloads that refer to the job's parent, oldest first."""
    starting: Collection[str] = ()
    """The tasks whose pods are about to be created."""
    occupied: bool = False
    """Whether the job has pods that have not ended, and so pin their groups."""
    priorities: Mapping[str, int] = field(default_factory=dict)
    """The values of the priority classes that the job names."""
    pods: Collection[Pod] = ()
    """For a back end that has kinds: those whose owner has the job's name."""
    previews: Mapping[str, Object] = field(default_factory=dict)
    """By task, a pod's spec as the cluster's admission plugins and webhooks would leave it."""


@dataclass(frozen=True)
class GroupPlan:
    """What a job needs from one scheduler, and what that scheduler says of it."""

    join: Callable[[PodDraft], None] = lambda pod: None
    """Makes a pod a member."""
    objects: Sequence[Object] = ()
    """To exist before any pod, in this order. The job's other groups are to go."""
    hold: Waiting | None = None
    """Why no pod may be created yet."""
    waiting: Waiting | None = None
    """Why the scheduler has not placed the pods, if it says."""
    ignored: Sequence[str] = ()
    """The job's fields that have no effect here."""
    atomic: bool = True
    """Whether the scheduler is meant to place all of a gang or none."""
    other_quorum: bool = False
    """Whether the group may need fewer pods than the job's quorum, so that a part is no fault."""
    regrouped: str = ""
    """Why placement is not atomic after all, if the scheduler has regrouped the pods itself."""
    stranded: Collection[str] = ()
    """The tasks whose group can never have its quorum again. New pods do not join it."""


@dataclass(frozen=True)
class Backend:
    name: str
    """As `--gang` and the status spell it."""
    title: str
    arrange: Callable[[Job, GroupState], GroupPlan]
    preference: int
    """`--gang auto` tries the lowest first."""
    kinds: tuple[tuple[Kind, ...], ...] = ((),)
    """The sets of kinds that it can work with, best first. With none, a job must name it."""
    permissions: tuple[Permission, ...] = ()
    scheduler_name: str = ""
    """For pods that name none. Empty if it is part of the default scheduler."""
    may_be_renamed: bool = False
    """Whether it is commonly installed under another name, and so is tried for unknown ones."""
    has_queues: bool = False
    """Whether it is preferred for a job that sets `queue` or `networkTopology`."""
    queues: Queues | None = None
    reserves: Callable[[Object], bool] = lambda group: True
    """Whether an object holds on to capacity, and so must go when its job finishes."""
    survives_suspension: bool = False
    if_not_atomic: str = ""
    """What to check when it leaves a gang partly placed."""
    admits_groups: bool = False
    """Whether its scheduler answers for a group that has no pods yet."""
    answers_in_status: bool = True
    """Whether a group that has a status shows that its scheduler runs."""
    ranks_tasks: bool = False
    """Whether it reads `GroupState.priorities`, which cost a request."""
    previews_pods: bool = False
    """Whether it reads `GroupState.previews`, which cost a dry run for each task."""
    places_anew: bool = False
    """Whether each attempt is a new gang to it, in which earlier pods have no part."""

    def usable_kinds(self, served: Collection[Kind]) -> tuple[Kind, ...] | None:
        return next((kinds for kinds in self.kinds if all(k in served for k in kinds)), None)


def parent_of(job: Job) -> OwnerReference | None:
    return next((o for o in job.stored.metadata.owner_references if o.controller), None)


def names_own_group(job: Job) -> bool:
    pods = (task.template.get("spec", {}) for task in job.tasks.values())
    return any(pod.get("schedulingGroup") or pod.get("workloadRef") for pod in pods)


def template_labels(task: TaskSpec) -> dict[str, str]:
    return task.template.get("metadata", {}).get("labels") or {}


def priority_classes(job: Job) -> set[str]:
    return set(filter(None, _classes_of_tasks(job)))


def group_priority_class(job: Job) -> tuple[str | None, list[str]]:
    """The one class that a group of all the tasks has, and the fields that ask for another."""
    classes = _classes_of_tasks(job)
    chosen = classes[0] if len(set(classes)) == 1 else job.spec.priority_class_name
    chosen = chosen or next(filter(None, classes), None)
    return chosen, [
        f"spec.tasks[{position}].template.spec.priorityClassName"
        for position, name in enumerate(classes)
        if name and name != chosen
    ]


def _classes_of_tasks(job: Job) -> list[str | None]:
    pods = (task.template["spec"] for task in job.tasks.values())
    return [pod.get("priorityClassName") or job.spec.priority_class_name for pod in pods]


def manifest(kind: Kind, name: str, spec: Object) -> Object:
    return {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"name": name},
        "spec": {key: value for key, value in spec.items() if value},
    }


def inherited_metadata(job: Job) -> Object:
    """The job's labels and annotations for its group, where schedulers' plugins read settings.

    Those by which a deployment tool tracks its objects stay behind, or it would prune the group.
    """
    given = job.stored.metadata
    return {
        field: {key: value for key, value in entries.items() if not _TRACKING.search(key)}
        for field, entries in (("labels", given.labels), ("annotations", given.annotations))
    }


def unschedulable(group: Object, words: str, system: str = "") -> Waiting | None:
    """A scheduler's objection to a group, if it has one."""
    reason, name = WaitReason.GROUP_UNSCHEDULABLE, group["metadata"]["name"]
    return Waiting(reason, group["kind"], name, system=system, detail=words) if words else None


def unique_name(job: Job, *parts: object, stem: str = "") -> str:
    """A name that fits in a label, and that no other job has, even a namesake."""
    digest = fingerprint([job.uid, *parts])
    return f"{(stem or job.name)[: MAX_NAME_LENGTH - len(digest) - 1].rstrip('-.')}-{digest}"
