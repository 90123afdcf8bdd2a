"""The report of `progress`, and its order by a metric."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

import msgspec
from msgspec.structs import replace

from gpujob.api.types.status import Phase
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.formatting import count, duration, some
from gpujob.sdk.insight.progress.tracker import NotFinite, Point

_MOST_NOTES = 3


class Progress(Result, frozen=True):
    """What a job's log says. Whatever it does not say is None or empty."""

    namespace: str
    name: str
    phase: Phase | None
    parameters: dict[str, str]
    """Its values in a sweep."""
    pod: str = ""
    """Whose log this is."""
    step: int | None = None
    total: int | None = None
    epoch: float | None = None
    counts_one_epoch: bool = False
    """Whether the step, the total and the time left are those of the epoch, as in Lightning."""
    seconds_left: int | None = None
    metrics: dict[str, tuple[Point, ...]] = msgspec.field(default_factory=dict)
    note: str = ""
    """Why there are no numbers."""
    suspended: bool = False
    is_cut: bool = False
    """Whether the log has as many lines as were asked for, so that earlier ones may be missing."""
    epochs: int | None = None
    """The number of the last epoch."""
    not_finite: NotFinite | None = None
    lacks_attempts: tuple[int, ...] = ()
    """The earlier attempts of whose logs only the end was kept."""
    read_failed: bool = False
    """Whether a log or the claim could not be read, so that a later call may know more."""
    earlier_attempt: int | None = None
    """The attempt that the last numbers are from, if that is not the job's latest."""

    @property
    def step_text(self) -> str:
        """The step and its total, such as `1,200/5,000`."""
        if self.step is None:
            return ""
        return f"{self.step:,}/{self.total:,}" if self.total else f"{self.step:,}"

    @property
    def epoch_text(self) -> str:
        if self.epoch is None:
            return ""
        return f"{self.epoch:g}/{self.epochs}" if self.epochs else f"{self.epoch:g}"

    @property
    def time_left(self) -> str:
        return "" if self.seconds_left is None else duration(timedelta(seconds=self.seconds_left))

    @property
    def position(self) -> list[str]:
        """The epoch, the step and the time left in words, as far as they are known."""
        left = f"{self.time_left} left{' in the epoch' * self.counts_one_epoch}"
        words = [
            self.epoch_text and f"epoch {self.epoch_text}",
            self.step_text and f"step {self.step_text}",
            self.time_left and left,
        ]
        return [*filter(None, words)]

    @property
    def gaps(self) -> str:
        """A sentence on where the curves have gaps, if they do."""
        if not (lacking := self.lacks_attempts):
            return ""
        attempts = f"attempt{'s' * (len(lacking) > 1)} {some([*map(str, lacking)], _MOST_NOTES)}"
        return f"Only the end of the log was kept from {attempts}."

    def repeats(self, metric: str) -> list[str]:
        """Sentences on which of a curve's steps were done again."""
        repeated = (point for point in self.metrics[metric] if point.repeated)
        attempts, words = [[*its] for _, its in groupby(repeated, lambda p: p.attempt)], []
        for first, *later in attempts[-_MOST_NOTES:]:
            places = dict.fromkeys(map(self._place, (first, *later[-1:])))
            words.append(f"Attempt {first.attempt} repeated {' to '.join(places)}.")
        if earlier := attempts[:-_MOST_NOTES]:
            words.append(f"So did {count(len(earlier), 'earlier attempt')}.")
        return words

    def _place(self, point: Point) -> str:
        if point.step is None:
            return f"epoch {point.epoch or 0:g}"
        in_epoch = f" of epoch {point.epoch or 0:g}" if self.counts_one_epoch else ""
        return f"step {point.step:,}{in_epoch}"


def sorted_by(jobs: Sequence[Progress], sort: str) -> list[Progress]:
    """Least first, or with `-METRIC` greatest first. Jobs with NaN or no value come last.

    The metric becomes the first of each job's, so that a table shows it.
    """
    sign = -1 if sort.startswith("-") else 1
    metric = _find([name for job in jobs for name in job.metrics], sort.removeprefix("-"))

    def key(job: Progress) -> tuple[bool, bool, float]:
        points = job.metrics.get(metric)
        is_nan = not points or math.isnan(points[-1].value)
        return not points, is_nan, sign * points[-1].value if points and not is_nan else 0

    return [
        replace(job, metrics={metric: job.metrics[metric]} | job.metrics)
        if metric in job.metrics
        else job
        for job in sorted(jobs, key=key)
    ]


def _find(names: list[str], wanted: str) -> str:
    """The metric that is meant: `val_loss` also finds `Val Loss`."""
    known = list(dict.fromkeys(names))
    if wanted in known or not known:
        return wanted
    alike = [name for name in known if _letters(name) == _letters(wanted)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise JobError(f"the metric {wanted!r} could be {' or '.join(map(repr, alike))}")
    raise JobError(f"no job's log has a metric {wanted!r}, only {some([*map(repr, known)], 12)}")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
