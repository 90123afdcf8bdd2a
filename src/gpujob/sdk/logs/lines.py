"""A line of a job's output, and which lines a reader wants."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from gpujob.api.job import Job
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import parse_length
from gpujob.sdk.errors import JobError

KEPT_LINES = 100_000
"""About what a kubelet keeps of a log by default, which is 10 MiB."""


_EARLIEST = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class Source:
    """One container of one pod."""

    job: str
    pod: str
    task: str
    index: int
    rank: int
    """The pod's RANK variable where a plugin sets one, and otherwise its index."""
    attempt: int
    container: str = ""
    """Empty for the pod's first container."""

    def __str__(self) -> str:
        return f"{self.task}-{self.index}" + (f"/{self.container}" if self.container else "")


@dataclass(frozen=True, slots=True)
class LogLine:
    source: Source
    time: datetime
    text: str
    """Safe to print: it has no line break, no escape code and no invalid UTF-8."""
    is_passing: bool = False
    """A progress bar's present state, which the source's next line replaces."""

    def __str__(self) -> str:
        return f"[{self.source}] {self.text}"


@dataclass(frozen=True, slots=True)
class Gap:
    """Some output cannot be read, for now or for good."""

    source: Source | None
    """Whose output it is. None if `reason` says so itself."""
    reason: str

    def __str__(self) -> str:
        whose = f"cannot read the log of pod {self.source.pod}: " if self.source else ""
        return printable(whose + self.reason)


@dataclass(frozen=True, slots=True)
class Selection:
    """Which lines a reader wants. An empty filter lets everything through."""

    tasks: Collection[str] = ()
    ranks: Collection[int] = ()
    pattern: re.Pattern[str] | None = None
    tail: int | None = None
    """How many past lines to read of each container that has already started."""
    redraws: bool = False
    """Whether to get a progress bar as passing lines, and not as a line every few seconds."""
    since: datetime | None = None
    attempt: int | None = None
    previous: bool = False
    """Whether the attempt is the one before each job's latest."""

    @classmethod
    def of(
        cls,
        tasks: Collection[str] = (),
        ranks: Collection[int] = (),
        pattern: str | re.Pattern[str] | None = None,
        tail: int | None = None,
        redraws: bool = False,
        since: str | timedelta | datetime | None = None,
        attempt: int | None = None,
        previous: bool = False,
    ) -> Self:
        """Make one from the clients' arguments, in which the pattern and the time may be text."""
        compiled = re.compile(pattern) if pattern else None
        return cls(tasks, ranks, compiled, tail, redraws, moment(since), attempt, previous)

    def attempt_of(self, job: GpuJob) -> int | None:
        """The attempt that was asked for, or None for whatever the job's pods hold."""
        latest = job.status.attempt if job.status else 0
        if self.previous and not latest:
            raise JobError(f"{job.name} has no previous attempt: it is in its first")
        if self.attempt is not None and not 0 <= self.attempt <= latest:
            known = f"attempts 0 to {latest}" if latest else "attempt 0"
            raise JobError(f"{job.name} has no attempt {self.attempt}, only {known}")
        return latest - 1 if self.previous else self.attempt

    def check(self, jobs: Sequence[GpuJob], *, follow: bool = False) -> None:
        """Raise for a filter that can match no pod, which would look like a silent job."""
        if self.previous + (self.attempt is not None) + follow > 1:
            raise JobError("choose only one of follow, attempt and previous")
        attempts = [self.attempt_of(job) for job in jobs]
        views = [Job(job) for job in jobs]
        known = dict.fromkeys(task for job in views for task in job.tasks)
        if unknown := [task for task in self.tasks if task not in known]:
            raise JobError(f"there is no task {unknown[0]}, only {', '.join(known)}")
        pods = max(job.spec.total_replicas for job in views)
        # Check the ranks only if no attempt was chosen, since an earlier one may have been larger.
        if self.ranks and min(self.ranks) >= pods and attempts[0] is None:
            raise JobError(
                f"there is no rank {min(self.ranks)}: ranks count pods, of which there are {pods}"
            )

    def has_source(self, source: Source) -> bool:
        return (not self.tasks or source.task in self.tasks) and (
            not self.ranks or source.rank in self.ranks
        )

    def has_line(self, line: LogLine) -> bool:
        return (not self.since or line.time >= self.since) and self.has_text(line.text)

    def has_text(self, text: str) -> bool:
        return not self.pattern or bool(self.pattern.search(text))


def moment(since: str | timedelta | datetime | None) -> datetime | None:
    """Read `since`, which is a time or a duration ago. A time with no zone is this machine's."""
    if since is None:
        return None
    now = datetime.now(UTC)
    try:
        if isinstance(since, str):
            is_length = since == "0" or since.endswith(("s", "m", "h", "d"))
            since = parse_length(since) if is_length else datetime.fromisoformat(since)
        if isinstance(since, timedelta):
            return now - min(since, now - _EARLIEST)
        return since.astimezone(UTC)
    except (ValueError, OverflowError, AttributeError):
        forms = "a duration such as 10m, or a time such as 2030-01-31T08:00"
        raise JobError(f"since must be {forms}, not {since!r}") from None
