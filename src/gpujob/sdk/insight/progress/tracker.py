"""Puts a log's readings together, in bounded memory."""

import copy
from datetime import datetime

from gpujob.api.facts.progress_lines import Reading, is_well_known
from gpujob.sdk.insight.findings import Result

MOST_POINTS = 2000
_MOST_METRICS = 64


class Point(Result, frozen=True):
    time: datetime
    step: int | None
    epoch: float | None
    value: float


class _Curve:
    """One metric's points. Past `MOST_POINTS` it thins them by half, and keeps the last."""

    def __init__(self, first: Point) -> None:
        self._points, self._last = [first], first
        self._seen, self._stride = 1, 1

    def add(self, point: Point) -> None:
        if self._seen % self._stride == 0:
            self._points.append(point)
        self._last, self._seen = point, self._seen + 1
        if len(self._points) >= MOST_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2

    def copy(self) -> "_Curve":
        twin = copy.copy(self)
        twin._points = list(self._points)
        return twin

    def repeats(self, point: Point) -> bool:
        return self._last.value == point.value

    def points(self) -> tuple[Point, ...]:
        return (*self._points, *([] if self._points[-1] is self._last else [self._last]))


class Tracker:
    """Follows the step, the epoch and the metrics through a log's readings."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.total: int | None = None
        self.epoch: float | None = None
        self.counts_one_epoch = False
        self._bar: tuple[str, int] | None = None
        self._printed_left: int | None = None
        self._stretch: list[tuple[datetime, int]] = []  # The ends of the latest rise in steps.
        self._curves: dict[str, _Curve] = {}

    def add(self, time: datetime, reading: Reading) -> None:
        on_main = self._follow(time, reading)
        self.epoch = self.epoch if reading.epoch is None else reading.epoch
        # A line with no step of its own, as Trainer prints, is about the step that the bar shows.
        step = reading.step if reading.bar is None or on_main else None
        step = self.step if step is None and self._bar else step
        for name, value in reading.metrics.items():
            point = Point(time, step, self.epoch, value)
            if curve := self._curves.get(name):
                # A bar goes on showing a value at later steps, until there is a new one.
                if reading.bar is None or not curve.repeats(point):
                    curve.add(point)
            elif len(self._curves) < _MOST_METRICS or (
                is_well_known(name) and len(self._curves) < 2 * _MOST_METRICS
            ):
                self._curves[name] = _Curve(point)

    def copy(self) -> "Tracker":
        """A tracker that can be added to without changing this one."""
        twin = copy.copy(self)
        twin._curves = {name: curve.copy() for name, curve in self._curves.items()}
        return twin

    def curves(self) -> dict[str, tuple[Point, ...]]:
        """Each metric's points, losses first.

        A number that was printed only once is taken for a setting, unless its name is well known.
        """
        found = {name: curve.points() for name, curve in self._curves.items()}
        names = sorted(
            found, key=lambda name: ("loss" not in name.lower(), not is_well_known(name))
        )
        return {name: found[name] for name in names if len(found[name]) > 1 or is_well_known(name)}

    def seconds_left(self) -> int | None:
        """The time left as a bar printed it, or else at the pace of the steps so far."""
        if self._printed_left is not None or len(self._stretch) < 2 or not self.total:
            return self._printed_left
        (begun, first), (latest, last) = self._stretch
        if latest <= begun or last <= first or last > self.total:
            return None
        return round((latest - begun).total_seconds() * (self.total - last) / (last - first))

    def _follow(self, time: datetime, reading: Reading) -> bool:
        """Take the reading's step, unless it counts something other than the training."""
        if reading.bar is None:
            if self._bar and self.step != self.total:
                return False
            if reading.step is not None:
                self._bar, self.counts_one_epoch = None, False
        elif self._is_main_bar(bar := (reading.bar, reading.total or 0)):
            self._bar, self.counts_one_epoch = bar, reading.epoch is not None
        else:
            return False
        self.total = reading.total or self.total
        if reading.step is not None:
            rising = self.step is not None and reading.step >= self.step
            self._stretch = [*self._stretch[: int(rising)], (time, reading.step)]
            self.step, self._printed_left = reading.step, reading.seconds_left
        return True

    def _is_main_bar(self, bar: tuple[str, int]) -> bool:
        """Whether a bar, given by title and total, is that of the training.

        Trainer's bars for evaluation have no title either, but they are shorter.
        """
        if self._bar is None:
            return self.step is None
        return bar == self._bar or (self.step == self.total and bar[1] >= self._bar[1])
