"""Whether jobs fit a cluster made for them, which nobody can enlarge or free from outside."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter

from gpujob.api.gpus import is_gpu
from gpujob.api.job import Job, dependencies
from gpujob.api.names import GPU
from gpujob.api.quorum import Quorum
from gpujob.api.resource import GpuJob
from gpujob.api.usage import pod_requests
from gpujob.local.errors import LocalClusterError
from gpujob.sdk import outcome

_STUCK_SECONDS = 5


def gpu_resource(jobs: Sequence[GpuJob]) -> str:
    """The one resource as which the nodes offer their GPUs."""
    asked = {
        resource
        for job in map(Job, jobs)
        for task in job.tasks.values()
        for resource, amount in pod_requests(task.template.get("spec") or {}).items()
        if amount and is_gpu(resource, job.added_gpus)
    }
    if len(asked) > 1:
        raise LocalClusterError(
            f"A local cluster has one kind of GPU, and the jobs ask for {', '.join(sorted(asked))}."
        )
    return asked.pop() if asked else GPU


def gpus_per_node(jobs: Sequence[GpuJob], nodes: int, real_gpus: int) -> int:
    """The machine's own GPUs if the jobs can take turns on them, or else enough for all at once."""
    real = real_gpus // nodes
    views = [Job(job) for job in jobs]
    stages = (_pods(job, tasks) for job in views for tasks in _stages(job))
    if all(_fullest_node(pods, nodes) <= real for pods in stages):
        return real
    pods = [gpus for job in views for gpus in _pods(job, job.tasks)]
    if len(set(pods)) == 1 or nodes == 1:
        return _fullest_node(pods, nodes)
    # The scheduler packs unlike pods in no set order. With this much, one node always has room.
    return (sum(pods) - max(pods)) // nodes + max(pods)


def check_gangs_fit(jobs: Sequence[GpuJob], nodes: int, gpus_per_node: int) -> None:
    """Half a gang would wait for the other half for ever, and look busy meanwhile."""
    for stored in jobs:
        job = Job(stored)
        members = Quorum.of(job).members(sorted(job.tasks, key=job.gpus_per_pod.__getitem__))
        sizes = (job.gpus_per_pod[task] for task, count in members.items() for _ in range(count))
        gang = [gpus for gpus in sizes if gpus] if job.is_gang else []
        if gang and (
            sum(gang) > nodes * gpus_per_node or len(gang) > nodes * (gpus_per_node // min(gang))
        ):
            name = stored.name or "the job"
            raise LocalClusterError(
                f"{name} can never be placed: it needs {sum(gang)} GPUs in {len(gang)} pods at "
                f"once, and there {'is 1 node' if nodes == 1 else f'are {nodes} nodes'} with "
                f"{gpus_per_node}. Raise --gpus-per-node or --nodes, or leave them out."
            )


def check_progress(jobs: Sequence[GpuJob], unchanged_for: float) -> None:
    """Give up once every job waits for something that only another could bring about."""
    reasons = [_why_stuck(job) for job in jobs]
    if unchanged_for >= _STUCK_SECONDS and all(reasons):
        raise LocalClusterError(f"{jobs[0].name} {reasons[0]}")


def _why_stuck(job: GpuJob) -> str | None:
    status = job.status
    if outcome.is_suspended(job):
        return "is suspended, and nothing here will resume it"
    if not status or status.timers or job.spec.active_deadline_seconds is not None:
        return None
    if " cannot be placed" in status.message and not any(task.running for task in status.tasks):
        return (
            "can never be placed on the local cluster. "
            "Ask for less, or raise --gpus-per-node or --nodes."
        )
    return None


def _stages(job: Job) -> Iterator[list[str]]:
    """Lists of tasks, such that any which can run at the same time are in one list together."""
    ended: dict[str, set[str]] = {}  # For each task, those that have succeeded when it starts.
    graph = {name: dependencies(task) for name, task in job.tasks.items()}
    for name in TopologicalSorter(graph).static_order():
        ended[name] = set()
        if graph[name] and (rule := job.tasks[name].depends_on):
            each = [ended[n] if rule.condition == "Ready" else ended[n] | {n} for n in graph[name]]
            ended[name] = (set.intersection if rule.iteration == "any" else set.union)(*each)
    for over in ended.values():
        yield [name for name in ended if name not in over and len(ended[name]) <= len(over)]


def _pods(job: Job, tasks: Iterable[str]) -> list[int]:
    """The GPUs of each pod that has some."""
    sizes = ((job.gpus_per_pod[name], job.tasks[name].replicas) for name in tasks)
    return [gpus for gpus, replicas in sizes if gpus for _ in range(replicas)]


def _fullest_node(pods: list[int], nodes: int) -> int:
    loads = [0] * nodes
    for gpus in sorted(pods, reverse=True):
        loads[loads.index(min(loads))] += gpus
    return max(loads)
