"""Whether jobs fit a cluster made for them, which nobody can enlarge or free from outside."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil

from gpujob.api.facts.gpus import is_gpu
from gpujob.api.job import Job
from gpujob.api.names import GPU
from gpujob.api.pods.requests import pod_requests
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import WaitReason
from gpujob.api.types.resource import GpuJob
from gpujob.capacity import Demand, Fits, Never, fit_gpus, stages
from gpujob.local.errors import LocalClusterError
from gpujob.sdk.jobs import outcome

_STUCK_SECONDS = 5
# Not GaveBack: such a job tries again by itself, unless it never fits.
_NO_ROOM = (WaitReason.UNSCHEDULABLE, WaitReason.GROUP_UNSCHEDULABLE, WaitReason.NEVER_FITS)
_NEVER_NEXT = (WaitReason.PREDECESSOR_MISSING, WaitReason.PREDECESSOR_CYCLE)


def gpu_resource(jobs: Sequence[GpuJob]) -> str:
    """Return the resource name under which the nodes must offer their GPUs to these jobs."""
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
    """Choose how many GPUs each node gets.

    That is the machine's own if the jobs can take turns on them, or else enough for all at once.
    """
    real = real_gpus // nodes
    views = [Job(job) for job in jobs]
    pods = [
        gpus
        for job in views
        for gpus in _gpus_of(job, {n: t.replicas for n, t in job.tasks.items()})
        + _gpus_of(job, {job.spare_task: job.spares})
    ]
    demands = (stage for job in views for stage in stages(job))
    if not pods or all(isinstance(fit_gpus(stage, nodes, real), Fits) for stage in demands):
        return real
    if len(set(pods)) == 1:
        return ceil(len(pods) / nodes) * pods[0]
    # The scheduler packs unlike pods in no set order. With this much, one node always has room.
    return (sum(pods) - max(pods)) // nodes + max(pods)


def check_gangs_fit(jobs: Sequence[GpuJob], nodes: int, gpus_per_node: int) -> None:
    """Refuse a gang that can never be placed whole. Half of it would wait, and look busy."""
    for job in map(Job, jobs):
        demand = Demand.of(job, Quorum.of(job))
        if job.is_gang and isinstance(fit_gpus(demand, nodes, gpus_per_node), Never):
            price = {task: Decimal(gpus) for task, gpus in job.gpus_per_pod.items()}
            gang, name = _gpus_of(job, demand.cheapest(price)), job.name or "the job"
            raise LocalClusterError(
                f"{name} can never be placed: it needs {sum(gang)} GPUs in {len(gang)} pods at "
                f"once, and there {'is 1 node' if nodes == 1 else f'are {nodes} nodes'} with "
                f"{gpus_per_node}. Raise --gpus-per-node or --nodes, or leave them out."
            )


def check_progress(jobs: Sequence[GpuJob], unchanged_for: float) -> None:
    """Raise once every job has waited a while for something that nobody here can bring about."""
    reasons = [_why_stuck(job) for job in jobs]
    if unchanged_for >= _STUCK_SECONDS and all(reasons):
        raise LocalClusterError(f"{jobs[0].name} {reasons[0]}")


def _why_stuck(job: GpuJob) -> str | None:
    status = job.status
    if outcome.is_suspended(job):
        return "is suspended, and nothing here will resume it"
    if not status or status.timers or job.spec.active_deadline_seconds is not None:
        return None
    if status.waiting and status.waiting.reason in _NEVER_NEXT:
        return "waits for a job that will never run here. Correct its `after`, or run both at once."
    unplaced = status.waiting and status.waiting.reason in _NO_ROOM
    if unplaced and not any(task.running for task in status.tasks):
        return (
            "can never be placed on the local cluster. "
            "Ask for less, or raise --gpus-per-node or --nodes."
        )
    return None


def _gpus_of(job: Job, pods: Mapping[str, int]) -> list[int]:
    """List the GPU count of each pod that has GPUs, given the number of pods of each task."""
    sizes = ((job.gpus_per_pod[task], count) for task, count in pods.items())
    return [gpus for gpus, count in sizes if gpus for _ in range(count)]
