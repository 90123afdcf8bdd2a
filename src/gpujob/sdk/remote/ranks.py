"""Which pod and container a rank is."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpujob.api.job import Job
from gpujob.api.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk import outcome
from gpujob.sdk.errors import JobError
from gpujob.sdk.logs import Selection
from gpujob.sdk.logs.pods import LoggingPod, list_pods
from gpujob.sdk.text import printable


class RankNotRunning(JobError):
    """The rank's container has not started, or has ended."""


@dataclass(frozen=True, slots=True)
class Rank:
    """One of a job's pods, whether or not it exists."""

    task: str
    index: int
    number: int | None
    """As `logs` counts ranks. None if a plugin numbers them, and this one has not started."""
    pod: str = ""
    """Empty unless the container is running."""
    container: str = ""

    def __str__(self) -> str:
        return f"{self.task}-{self.index}"


async def list_ranks(
    client: Client, job: GpuJob, task: str | None, container: str | None
) -> list[Rank]:
    Selection(tasks=[task] if task else ()).check([job])
    ranks = ranks_of(job, await list_pods(client, job), container)
    return [rank for rank in ranks if task in (None, rank.task)]


async def find_rank(
    client: Client, job: GpuJob, number: int | None, task: str | None, container: str | None = None
) -> Rank:
    """The running rank of that number, or without one the lowest. The first task wins a tie."""
    ranks = await list_ranks(client, job, task, container)
    numbered = [rank for rank in ranks if rank.number is not None]
    if number is None:
        number = min((rank.number or 0 for rank in numbered), default=0) if task else 0
    found = next((rank for rank in numbered if rank.number == number), None)
    if found and found.pod:
        return found
    if not found and len(numbered) == len(ranks):
        owner = f"the task {task}" if task else job.name
        raise JobError(f"{owner} has no rank {number}{_choices(ranks)}")
    raise not_running(job, f"rank {number}", container)


def not_running(job: GpuJob, rank: Rank | str | None, container: str | None) -> RankNotRunning:
    """None stands for all ranks."""
    what = f"{rank} is not running" if rank else "no rank is running"
    if container:
        what = f"{rank or job.name} has no running container {container}"
    return RankNotRunning(printable(f"{what}; {job.name} is {outcome.state(job)}"))


def ranks_of(job: GpuJob, pods: Iterable[LoggingPod], container: str | None = None) -> list[Rank]:
    """In the order of the spec. `container` is by default each pod's first."""
    numbers, running = {}, {}
    for pod in pods:
        for each in pod.containers:
            place = each.source.task, each.source.index
            numbers[place] = each.source.rank
            is_meant = each.name == container if container else not each.source.container
            if is_meant and not each.progress.stopped:
                running[place] = pod.name, each.name
    by_index = all(number == index for (_, index), number in numbers.items())
    return [
        Rank(
            task.name,
            index,
            numbers.get((task.name, index), index if by_index else None),
            *running.get((task.name, index), ()),
        )
        for task in Job(job).tasks.values()
        for index in range(task.replicas)
    ]


def _choices(ranks: list[Rank]) -> str:
    numbers = {rank.number or 0 for rank in ranks}
    if len(numbers) > 1:
        return f", only {min(numbers)} to {max(numbers)}"
    return f", only {numbers.pop()}" if numbers else ""
