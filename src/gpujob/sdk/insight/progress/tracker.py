"""Puts the readings of a job's logs together, attempt after attempt, in bounded memory."""

import copy
import math
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from gpujob.api.progress.lines import LineReader, Reading
from gpujob.api.progress.metric_names import (
    is_loss,
    is_of_evaluation,
    is_of_the_optimizer,
    is_well_known,
)
from gpujob.api.progress.position import Position
from gpujob.sdk.insight.findings import Result

MOST_POINTS = 2000
_MOST_METRICS = 64
_LONGEST_OPEN = 32


class Point(Result, frozen=True):
    time: datetime
    step: int | None
    epoch: float | None
    value: float
    attempt: int = 0
    repeated: bool = False
    """Whether an earlier attempt had got this far already."""


class NotFinite(Result, frozen=True):
    """Where a loss last turned into NaN or infinity."""

    metric: str
    value: str
    """`nan` or `inf`."""
    step: int | None
    epoch: float | None
    attempt: int
    recovered: bool = False
    """Whether it has been a number again since."""

    def __str__(self) -> str:
        where = [] if self.epoch is None else [f"epoch {self.epoch:g}"]
        where += [] if self.step is None else [f"step {self.step:,}"]
        became = f"{self.metric} became {'NaN' if self.value == 'nan' else 'infinite'}"
        since = ", and has been a number again since" if self.recovered else ""
        return f"{became}{' at ' if where else ''}{', '.join(where)}{since}"


class _Curve:
    """One metric's points, at most `most` of them.

    It keeps the first, the last, and the lowest and highest of each stretch of points, so that no
    spike is lost. Whenever the stretches become too many, each two are joined.
    """

    def __init__(self, first: Point, most: int) -> None:
        self.last, self.count = first, 1
        self._first = first
        self._stretches: list[list[Point]] = []
        self._open = [first]  # The stretch that `last` is in.
        self._length = 2
        self._most_stretches = max((most - 2) // 4, 1) * 2

    def add(self, point: Point) -> None:
        if self.count % self._length == 0:
            self._close_stretch()
        elif len(self._open) >= _LONGEST_OPEN:
            self._open = _extremes(self._open)
        self._open.append(point)
        self.last, self.count = point, self.count + 1

    def replace_last(self, point: Point) -> None:
        if self._first is self.last:
            self._first = point
        self._open[-1] = self.last = point

    def copy(self) -> "_Curve":
        twin = copy.copy(self)
        twin._stretches, twin._open = list(self._stretches), list(self._open)
        return twin

    def points(self) -> tuple[Point, ...]:
        kept = [*chain.from_iterable(self._stretches), *_extremes(self._open)]
        first = [] if kept[0] is self._first else [self._first]
        return (*first, *kept, *([] if kept[-1] is self.last else [self.last]))

    def _close_stretch(self) -> None:
        self._stretches.append(_extremes(self._open))
        self._open = []
        if len(self._stretches) >= self._most_stretches:
            pairs = zip(self._stretches[::2], self._stretches[1::2], strict=True)
            self._stretches = [_extremes(earlier + later) for earlier, later in pairs]
            self._length *= 2


def _extremes(points: list[Point]) -> list[Point]:
    """The lowest and the highest, in their order. NaN counts as the highest."""
    if len(points) <= 2:
        return points
    values = [math.inf if math.isnan(point.value) else point.value for point in points]
    places = {values.index(min(values)), values.index(max(values))}
    return [points[place] for place in sorted(places)]


class Tracker:
    """Follows the position and the metrics through the lines of a job's logs."""

    def __init__(self, first_attempt: int = 0, most_points: int = MOST_POINTS) -> None:
        self._most_points = most_points
        self.position = Position()
        self.attempt = first_attempt
        self.read_in: int | None = None
        """The latest attempt that has printed a number."""
        self._lines = LineReader()
        self._curves: dict[str, _Curve] = {}
        self._furthest: tuple[float, int] | None = None  # That an earlier attempt reached.
        self._not_finite: dict[str, NotFinite] = {}

    def read(self, attempt: int, time: datetime, text: str) -> None:
        """Take in the next line. One of an attempt that has been left behind is passed over."""
        if attempt > self.attempt:
            position, self.attempt = self.position, attempt
            position.restart()
            if position.step is not None or position.epoch is not None:
                self._furthest = max(self._furthest or (0, 0), position.order_of(position.step))
        for reading in self._lines.read(text) if attempt == self.attempt else ():
            self._add(time, reading)
            self.read_in = attempt

    def copy(self) -> "Tracker":
        """A tracker that can be added to without changing this one."""
        twin = copy.copy(self)
        twin.position, twin._lines = copy.deepcopy(self.position), self._lines.copy()
        twin._curves = {name: curve.copy() for name, curve in self._curves.items()}
        twin._not_finite = dict(self._not_finite)
        return twin

    def curves(self) -> dict[str, tuple[Point, ...]]:
        """Each metric's points, with the training's loss first and the validation's next."""
        has_position = self.position.step is not None or self.position.epoch is not None

        def is_setting(name: str, curve: _Curve) -> bool:
            came_before = has_position and curve.last.step is None and curve.last.epoch is None
            is_measured = is_loss(name) or is_of_evaluation(name)
            return curve.count == 1 and (
                not is_well_known(name) or (came_before and not is_measured)
            )

        shown = [name for name, curve in self._curves.items() if not is_setting(name, curve)]
        shown.sort(key=lambda name: (_prominence(name), -self._curves[name].count))
        # One loss of each split leads, so that a detector's ten losses hide no validation.
        leading = {is_of_evaluation(name): name for name in reversed(shown) if is_loss(name)}
        order = dict.fromkeys([*(leading[split] for split in sorted(leading)), *shown])
        return {name: self._curves[name].points() for name in order}

    def not_finite(self) -> NotFinite | None:
        """The loss that turned into NaN, the training's first, and one that stayed so first."""
        found = self._not_finite.values()
        return min(found, key=lambda f: (f.recovered, is_of_evaluation(f.metric)), default=None)

    def _add(self, time: datetime, reading: Reading) -> None:
        step, is_evaluation = self.position.follow(time, reading)
        epoch = self.position.epoch
        has_place = step is not None or epoch is not None
        furthest = self._furthest
        repeated = bool(furthest and has_place and self.position.order_of(step) <= furthest)
        for name, value in reading.metrics.items():
            if is_evaluation and not (is_of_evaluation(name) or is_of_the_optimizer(name)):
                name = f"eval {name}"
            point = Point(time, step, epoch, value, self.attempt, repeated)
            # Trainer leaves NaN out of the loss that it prints, which then reads 0. By itself, a
            # gradient that overflows is routine.
            is_telling = reading.metrics.get("loss") == 0 or math.isfinite(value)
            if is_loss(name) or (name == "grad_norm" and is_telling):
                self._check_finite(name, point)
            self._add_point(name, point, reading.is_bar, is_evaluation or reading.is_evaluation)

    def _add_point(self, name: str, point: Point, is_bar: bool, is_evaluation: bool) -> None:
        if not (curve := self._curves.get(name)):
            room = _MOST_METRICS * (2 if is_well_known(name) else 1)
            if len(self._curves) < room:
                self._curves[name] = _Curve(point, self._most_points)
            return
        last = curve.last
        is_same_attempt = last.attempt == point.attempt
        is_same_place = is_same_attempt and (last.step, last.epoch) == (point.step, point.epoch)
        # A bar goes on showing a value until there is a new one, and rich's last shows it rounded.
        shown = (last.value, round(last.value, 3)) if is_same_place else (last.value,)
        if is_bar and is_same_attempt and repr(point.value) in map(repr, shown):
            return
        if is_evaluation and is_same_place and point.step is not None:
            curve.replace_last(point)  # Of an evaluation's running values, the last is its result.
        else:
            curve.add(point)

    def _check_finite(self, name: str, point: Point) -> None:
        known = self._not_finite.get(name)
        if math.isfinite(point.value):
            if known and not known.recovered:
                self._not_finite[name] = replace(known, recovered=True)
        elif known.recovered if known else len(self._not_finite) < _MOST_METRICS:
            value = "nan" if math.isnan(point.value) else "inf"
            self._not_finite[name] = NotFinite(name, value, point.step, point.epoch, point.attempt)


def _prominence(name: str) -> int:
    """Losses come first, then the other well-known metrics, and the optimizer's after those."""
    if not is_well_known(name):
        return 3
    return 0 if is_loss(name) else 2 if is_of_the_optimizer(name) else 1
