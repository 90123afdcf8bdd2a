"""The list of jobs."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gpujob.sdk import SWEEP_LABEL
from gpujob.sdk.insight import Summary
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import mood, phase, render
from gpujob.ui.screens.charts import sparks
from gpujob.ui.site import Site

_ROWS = 50
_MOST_SPARKS = 4  # In a sweep's row.
_SPARK_POINTS = 64
_MOODS = ("running", "held", "waiting", "failed", "succeeded", "stopped")
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Row(NamedTuple):
    """A job, or the jobs of a sweep."""

    name: str
    jobs: list[Summary]

    @property
    def lead(self) -> Summary:
        """The job that stands for the others."""
        return min(self.jobs, key=lambda job: job.prominence) if self.jobs[1:] else self.jobs[0]

    @property
    def gpus(self) -> int:
        return sum(job.gpus for job in self.jobs)

    @property
    def restarts(self) -> int:
        return sum(job.restarts for job in self.jobs)

    @property
    def created(self) -> datetime:
        return min(job.created or _LONG_AGO for job in self.jobs)

    @property
    def moods(self) -> dict[str, int]:
        return _count_moods(self.jobs)

    @property
    def finished(self) -> int:
        return sum(bool(job.phase and job.phase.is_final) for job in self.jobs)


_ORDERS: dict[str, Callable[[Row], Any]] = {
    "": lambda row: row.lead.prominence,
    "name": lambda row: natural(row.name),
    "phase": lambda row: phase(row.lead),
    "owner": lambda row: row.lead.user,
    "gpus": lambda row: row.gpus,
    "restarts": lambda row: row.restarts,
    "age": lambda row: -row.created.timestamp(),
}


async def screen(site: Site, address: WebAddress) -> AsyncGenerator[str]:
    column, is_reversed = address.sorting()
    if column not in _ORDERS:
        raise ValueError(f"jobs cannot be sorted by {column!r}")
    async for _ in site.ticks(1, curves=True):
        every = await site.view.summaries(history=bool(address.get("history")))
        found = matching(every, address)
        chosen = [job for job in found if address.get("show") in ("", mood(job))]
        rows = [Row(job.name, [job]) for job in chosen] if address.get("sweep") else fold(chosen)
        page = address.page(sorted(rows, key=_ORDERS[column], reverse=is_reversed), _ROWS)
        read = [job for row in page.items for job in _with_logs(row)]
        readings = {job.uid: site.curves.preview(job, _SPARK_POINTS) for job in read}
        progress = {uid: it.progress for uid, it in readings.items() if it and it.progress}
        yield render(
            "jobs",
            site=site,
            address=address,
            page=page,
            has_any=bool(every),
            moods=_count_moods(found),
            owners=sorted({job.user for job in every} - {""} | {*address.all("owner")}),
            progress=progress,
            sparks=lambda row, known=progress: sparks(known.get(job.uid) for job in row.jobs),
        )


def matching(jobs: list[Summary], address: WebAddress) -> list[Summary]:
    """The jobs of the chosen owner and sweep that have every word of the search."""
    if owner := address.get("owner"):
        jobs = [job for job in jobs if job.user == owner]
    if sweep := address.get("sweep"):
        jobs = [job for job in jobs if sweep_of(job) == sweep]
    if words := address.get("q").lower().split():
        jobs = [job for job in jobs if all(map(_searched(job).__contains__, words))]
    return jobs


def sweep_of(job: Summary) -> str:
    """As `namespace/name`, or nothing."""
    return f"{job.namespace}/{name}" if (name := job.labels.get(SWEEP_LABEL)) else ""


def fold(jobs: Iterable[Summary]) -> list[Row]:
    """One row for each sweep of which several jobs are given, and one for each other job."""
    groups: dict[str, list[Summary]] = {}
    for job in jobs:
        groups.setdefault(sweep_of(job) or job.uid, []).append(job)
    return [
        Row(group[0].labels[SWEEP_LABEL] if group[1:] else group[0].name, group)
        for group in groups.values()
    ]


def natural(name: str) -> tuple[str, int, str]:
    """A sort key by which `lr-9` comes before `lr-10`."""
    return name.rstrip("0123456789"), len(name), name


def _searched(job: Summary) -> str:
    pairs = (f"{key}={value}" for key, value in (job.labels | job.parameters).items())
    return " ".join([job.name, job.namespace, job.user, phase(job), job.message, *pairs]).lower()


def _count_moods(jobs: Iterable[Summary]) -> dict[str, int]:
    counts = Counter(map(mood, jobs))
    return {name: counts[name] for name in _MOODS}


def _with_logs(row: Row) -> list[Summary]:
    return [job for job in row.jobs if job.phase and not job.deleted][:_MOST_SPARKS]
