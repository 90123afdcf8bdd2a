"""Whether jobs fit the cluster of `run --local`, which nobody can enlarge or free from outside."""

from collections.abc import Sequence

import click

from gpujob.api.job import Job
from gpujob.api.resource import GpuJob
from gpujob.sdk import outcome

_STUCK_SECONDS = 5


def gpus_per_node(jobs: Sequence[GpuJob], nodes: int, real_gpus: int) -> int:
    """The machine's own GPUs if the jobs can take turns on them, or else enough for all at once."""
    real = real_gpus // nodes
    if all(_fullest_node(_pods(job), nodes) <= real for job in jobs):
        return real
    pods = [gpus for job in jobs for gpus in _pods(job)]
    if len(set(pods)) == 1 or nodes == 1:
        return _fullest_node(pods, nodes)
    # The scheduler packs unlike pods in no set order. With this much, one node always has room.
    return (sum(pods) - max(pods)) // nodes + max(pods)


def check_gangs_fit(jobs: Sequence[GpuJob], nodes: int, gpus_per_node: int) -> None:
    """Half a gang would wait for the other half for ever, and look busy meanwhile."""
    for stored in jobs:
        job = Job(stored)
        sizes = sorted(
            job.gpus_per_pod[name] for name, task in job.tasks.items() for _ in range(task.replicas)
        )
        gang = [gpus for gpus in sizes[: job.gang_size] if gpus] if job.is_gang else []
        if gang and len(gang) > nodes * (gpus_per_node // gang[0]):
            name = stored.name or "the job"
            raise click.ClickException(
                f"{name} can never be placed: it needs {sum(gang)} GPUs in {len(gang)} pods at "
                f"once, and there {'is 1 node' if nodes == 1 else f'are {nodes} nodes'} with "
                f"{gpus_per_node}. Raise --gpus-per-node or --nodes, or leave them out."
            )


def check_progress(jobs: list[GpuJob], unchanged_for: float) -> None:
    """Give up once every job waits for something that only another could bring about."""
    reasons = [_why_stuck(job) for job in jobs]
    if unchanged_for >= _STUCK_SECONDS and all(reasons):
        raise click.ClickException(f"{jobs[0].name} {reasons[0]}")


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


def _pods(stored: GpuJob) -> list[int]:
    """The GPUs of each pod that has some."""
    job = Job(stored)
    sizes = ((job.gpus_per_pod[name], task.replicas) for name, task in job.tasks.items())
    return [gpus for gpus, replicas in sizes if gpus for _ in range(replicas)]


def _fullest_node(pods: list[int], nodes: int) -> int:
    loads = [0] * nodes
    for gpus in sorted(pods, reverse=True):
        loads[loads.index(min(loads))] += gpus
    return max(loads)
