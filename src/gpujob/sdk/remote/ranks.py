"""Which pod and container a rank is."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpujob.api.facts.ranks import known_rank
from gpujob.api.job import Job
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, NotFound
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs import outcome
from gpujob.sdk.logs import Selection
from gpujob.sdk.logs.pods import LoggingPod, list_pods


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
    node: str = ""

    @property
    def pod_rank(self) -> int:
        """Its number, or its index where that is not known."""
        return self.index if self.number is None else self.number

    def __str__(self) -> str:
        return f"{self.task}-{self.index}"


async def list_ranks(
    client: Client, job: GpuJob, task: str | None, container: str | None
) -> list[Rank]:
    Selection(tasks=[task] if task else ()).check([job])
    return ranks_of(job, await list_pods(client, job), task, container)


async def find_rank(
    client: Client, job: GpuJob, number: int | None, task: str | None, container: str | None = None
) -> Rank:
    return choose(job, await list_ranks(client, job, task, container), number, task, container)


def choose(
    job: GpuJob, ranks: list[Rank], number: int | None, task: str | None, container: str | None
) -> Rank:
    """The rank of that number, if it runs. The first task wins a tie."""
    if number is None and task:
        found, name = next(iter(ranks), None), f"{task}-0"
    else:
        number = number or 0
        found, name = next((r for r in ranks if r.number == number), None), f"rank {number}"
    if found and found.pod:
        return found
    # The rank may yet come if a pod is missing, since a plugin's numbers cannot then all be known.
    could_come = not all(rank.pod for rank in ranks) and (number or 0) < Job(job).replicas
    if found or could_come or not ranks:
        raise not_running(job, name, container)
    numbers = sorted({rank.number or 0 for rank in ranks})
    only = f"{numbers[0]} to {numbers[-1]}" if numbers[1:] else numbers[0]
    raise JobError(f"{f'the task {task}' if task else job.name} has no {name}, only {only}")


def not_running(job: GpuJob, rank: Rank | str | None, container: str | None) -> RankNotRunning:
    """The error for a rank that is not running, or with None for a job where none is."""
    what = f"{rank} is not running" if rank else "no rank is running"
    if container:
        what = f"{rank or job.name} has no running container {container}"
    return RankNotRunning(printable(f"{what}; {job.name} is {outcome.state(job)}"))


@contextmanager
def while_running(rank: Rank) -> Iterator[None]:
    """Raises `RankNotRunning` if the rank's pod has gone since it was looked up."""
    try:
        yield
    except NotFound:
        raise RankNotRunning(f"{rank} is not running; its pod has just been deleted") from None


def ranks_of(
    job: GpuJob, pods: Iterable[LoggingPod], task: str | None, container: str | None
) -> list[Rank]:
    """Every rank, in the order of the spec. `container` is by default the main one."""
    numbers, running = {}, {}
    for pod in sorted(pods, key=lambda pod: pod.attempt):  # A lost pod may outlast its rank.
        for each in pod.containers:
            place = each.source.task, each.source.index
            numbers[place] = each.source.rank
            is_meant = each.name == container if container else not each.source.container
            if is_meant and not each.state.stopped:
                running[place] = pod.name, each.name, pod.node
    view = Job(job)
    return [
        Rank(
            name,
            index,
            numbers.get((name, index), known_rank(view, index)),
            *running.get((name, index), ()),
        )
        for name, each in view.tasks.items()
        for index in range(each.replicas)
        if name == (task or name)
    ]
