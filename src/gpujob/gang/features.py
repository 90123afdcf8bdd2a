"""What a job asks of its scheduler, field by field, so that nothing is dropped in silence."""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto

import msgspec

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.quorum import Quorum
from gpujob.api.types.scheduling import Scheduling


class Feature(Enum):
    TOPOLOGY = auto()
    DISRUPT_ALL = auto()
    CLAIM_TEMPLATE = auto()
    GROUP_COUNT = auto()
    TASK_MINIMUM = auto()
    TASK_TOPOLOGY = auto()
    TASK_DISRUPT_ALL = auto()
    TASK_CLAIM_TEMPLATE = auto()
    QUEUE = auto()
    NETWORK_TOPOLOGY = auto()
    PARTITIONS = auto()
    NUMA = auto()


def ignored(job: Job, honoured: Collection[Feature]) -> list[str]:
    """The fields that ask for any other feature."""
    return [path for feature, path in _asked(job) if feature not in honoured]


def task_minimums_if_kept(job: Job) -> set[Feature]:
    """The feature of task minimums, if a scheduler with one group per job keeps it here.

    Such a scheduler counts tasks only within a gang.
    """
    return {Feature.TASK_MINIMUM} if job.is_gang and Quorum.of(job).binds_tasks else set()


def pruned(wanted: Object, found: Object | None, features: dict[str, Feature]) -> set[Feature]:
    """The features whose fields the server dropped, as an older CRD does without a word."""
    if found is None:
        return set()
    return {f for key, f in features.items() if key in wanted["spec"] and key not in found["spec"]}


def add_claims(pod: PodDraft, claims: Iterable[Object]) -> None:
    """Add a group's device claims to a pod, which shares a claim by repeating its entry.

    If the template has its own entry of that name, that one wins.
    """
    for claim in claims:
        own = pod.spec.setdefault("resourceClaims", [])
        if all(other["name"] != claim["name"] for other in own):
            own.append(dict(claim))


def claims_of(job: Job, task: str) -> list[Object]:
    blocks = (job.tasks[task].scheduling, job.spec.scheduling)
    return [msgspec.to_builtins(c) for block in blocks if block for c in block.resource_claims]


def _asked(job: Job) -> Iterator[tuple[Feature, str]]:
    spec = job.spec
    if spec.scheduling:
        features = (Feature.TOPOLOGY, Feature.DISRUPT_ALL, Feature.CLAIM_TEMPLATE)
        yield from _blocks(spec.scheduling, "spec.scheduling", features)
        gang = spec.scheduling.gang
        if gang and gang.min_group_count and gang.min_group_count < len(job.tasks):
            yield Feature.GROUP_COUNT, "spec.scheduling.schedulingPolicy.gang.minGroupCount"
    if spec.queue not in (None, "default"):  # Every job converted from Volcano's has this one.
        yield Feature.QUEUE, "spec.queue"
    if spec.network_topology:
        yield Feature.NETWORK_TOPOLOGY, "spec.networkTopology"
    yield from _asked_by_tasks(job)


def _asked_by_tasks(job: Job) -> Iterator[tuple[Feature, str]]:
    # A gang of all the pods has every task's minimum, and so does the gang of a single task.
    quorum = Quorum.of(job)
    implied = job.is_gang and (len(job.tasks) == 1 or quorum.size >= job.replicas)
    for position, task in enumerate(job.spec.tasks):
        path = f"spec.tasks[{position}]"
        if task.scheduling and task.scheduling.gang and not implied:
            yield Feature.TASK_MINIMUM, f"{path}.scheduling.schedulingPolicy"
        elif task.min_available and quorum.minimums and quorum.binds_tasks and not implied:
            yield Feature.TASK_MINIMUM, f"{path}.minAvailable"
        if task.scheduling:
            of_task = (Feature.TASK_TOPOLOGY, Feature.TASK_DISRUPT_ALL, Feature.TASK_CLAIM_TEMPLATE)
            yield from _blocks(task.scheduling, f"{path}.scheduling", of_task)
        if (partitions := task.partition_policy) and partitions.network_topology:
            yield Feature.PARTITIONS, f"{path}.partitionPolicy.networkTopology"
        if partitions and 0 < partitions.min_partitions < partitions.total_partitions:
            yield Feature.PARTITIONS, f"{path}.partitionPolicy.minPartitions"
        if task.topology_policy not in (None, "none"):
            yield Feature.NUMA, f"{path}.topologyPolicy"


def _blocks(
    blocks: Scheduling, path: str, features: tuple[Feature, Feature, Feature]
) -> Iterator[tuple[Feature, str]]:
    topology, disrupt_all, claim_template = features
    if blocks.scheduling_constraints and blocks.scheduling_constraints.topology:
        yield topology, f"{path}.schedulingConstraints"
    if blocks.disruption_mode and blocks.disruption_mode.all:
        yield disrupt_all, f"{path}.disruptionMode"
    # Pods can share a claim that has a name under any scheduler. A template needs a group.
    if any(claim.resource_claim_template_name for claim in blocks.resource_claims):
        yield claim_template, f"{path}.resourceClaims"
