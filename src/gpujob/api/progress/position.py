"""Follows the training's own counter, among those of tokenizers, evaluations and the like."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpujob.api.progress.lines import STEP, Reading
from gpujob.api.progress.metric_names import is_of_evaluation, is_training_loss, is_well_known

_MOST_COUNTERS = 32
_READINGS_TO_TAKE_OVER = 20  # In a row, from a counter that has not reached its total.


@dataclass(slots=True)
class _Counter:
    name: str
    total: int | None
    step: int
    counts_one_epoch: bool
    is_inner: bool
    """Whether it began while the training's counter was under way."""
    claims_training: bool
    """Whether it says so by its name, or begins a new epoch, or has been the training's before."""
    is_proven: bool = False
    """Whether a training's metric came with it while it ran, or it has run more than once."""
    losses_after: int = 0
    """How many lines with a loss and no step have come since it last showed."""
    in_a_row: int = 0
    epoch: float | None = None
    seconds_left: int | None = None
    rise: tuple[tuple[datetime, int], ...] = ()
    """The time and step at the start and at the end of its latest rise."""

    @property
    def is_done(self) -> bool:
        return self.total is not None and self.step >= self.total

    @property
    def is_trusted(self) -> bool:
        """Whether the log has shown that this counter is the training's.

        One loss after its end shows that too, since it is a summary. More losses mean that the
        training came afterwards.
        """
        return self.is_proven or self.losses_after == 1

    @property
    def has_unknown_title(self) -> bool:
        return self.name not in ("", STEP)

    def is_longer_than(self, other: "_Counter") -> bool:
        return (self.total or 0) > (other.total or 0)


class MetricPlace(NamedTuple):
    """Where a reading's metrics belong."""

    step: int | None
    is_evaluation: bool = False
    """Whether they are an evaluation's, though their names do not say so."""


class Position:
    """The step and the epoch that a training has reached."""

    def __init__(self) -> None:
        self.epoch: float | None = None
        self.epochs: int | None = None
        self._counters: dict[tuple[str, int | None], _Counter] = {}
        self._main: _Counter | None = None
        self._latest: _Counter | None = None
        self._stated_total: int | None = None
        self._has_epoch_heading = False
        self._epoch_rise: tuple[tuple[datetime, float], ...] = ()

    @property
    def step(self) -> int | None:
        return self._main.step if self._main else None

    @property
    def total(self) -> int | None:
        return (self._main.total or self._stated_total) if self._main else None

    @property
    def counts_one_epoch(self) -> bool:
        return bool(self._main and self._main.counts_one_epoch)

    @property
    def counter(self) -> object:
        """Changes when another counter is taken for the training's."""
        return self._main and (self._main.name, self._main.total)

    @property
    def is_sure(self) -> bool:
        return bool(self._main and self._main.is_proven)

    @property
    def steps_in_all(self) -> float | None:
        """The step, counted through all epochs, if that can be done."""
        if self.step is not None and not self.counts_one_epoch:
            return self.step
        if self._main and self.total:
            return (self._main.epoch or 0) * self.total + self._main.step
        return None

    def order_of(self, step: int | None) -> tuple[float, int]:
        """A key for a step of the present epoch, which rises as the training goes on."""
        return (self.epoch or 0 if step is None or self.counts_one_epoch else 0, step or 0)

    def follow(self, time: datetime, reading: Reading) -> MetricPlace:
        """Take in the next reading of the log."""
        if reading.is_evaluation:
            # `Evaluation at step 500` names the training's step, and `Eval step 3/50` its own.
            is_ours = reading.counter == STEP and reading.total in (None, self.total)
            return MetricPlace(max(reading.step or 0, self.step or 0) if is_ours else self.step)
        is_new_epoch = reading.epoch is not None and reading.epoch != self.epoch
        if reading.epoch is not None:
            self.epoch, self.epochs = reading.epoch, reading.epochs or self.epochs
        if is_new_epoch and self.epoch is not None:
            is_rising = bool(self._epoch_rise) and self.epoch > self._epoch_rise[-1][1]
            self._epoch_rise = (*self._epoch_rise[: int(is_rising)], (time, self.epoch))
        if reading.step is not None:
            return self._count(time, reading, reading.step)
        self._stated_total = reading.total or self._stated_total
        self._has_epoch_heading |= is_new_epoch and not reading.metrics
        if any(map(is_training_loss, reading.metrics)):
            self._note_loss()
        return MetricPlace(self.step)

    def restart(self) -> None:
        """Forget the pace, when a new attempt begins."""
        self._epoch_rise = ()
        for counter in self._counters.values():
            counter.rise, counter.seconds_left = (), None

    def seconds_left(self) -> int | None:
        """The time left as it was printed, or else at the pace of the steps or epochs so far."""
        main = self._main
        if main and main.seconds_left is not None:
            return main.seconds_left
        rise, total = (main.rise, self.total) if main else (self._epoch_rise, self.epochs)
        if len(rise) < 2 or not total:
            return None
        (begun, first), (latest, last) = rise
        if latest <= begun or last <= first or last > total:
            return None
        return round((latest - begun).total_seconds() * (total - last) / (last - first))

    def _count(self, time: datetime, reading: Reading, step: int) -> MetricPlace:
        counter, main = self._counter_of(reading, step), self._main
        metrics = [name for name in reading.metrics if not is_of_evaluation(name)]
        has_loss = any(map(is_training_loss, metrics))
        if counter.is_proven and step < counter.step and not (has_loss or reading.total):
            return MetricPlace(step)  # Such as an optimizer's steps, among those of a script's own.
        counter.in_a_row = counter.in_a_row + 1 if counter is self._latest else 1
        has_begun_again = counter is main and counter.is_done and step < counter.step
        counter.is_proven |= has_begun_again or any(map(is_well_known, metrics))
        self._advance(counter, time, reading, step)
        self._latest = counter
        if not main or counter is main or _takes_over(counter, main):
            self._choose(counter)
            return MetricPlace(step)
        is_evaluation = not counter.claims_training and main.is_longer_than(counter)
        is_own_step = counter.name == STEP and not reading.is_bar
        return MetricPlace(step if is_own_step else main.step, is_evaluation)

    def _counter_of(self, reading: Reading, step: int) -> _Counter:
        main = self._main
        if main and reading.total is None and main.name == reading.counter == STEP:
            return main
        key = reading.counter, reading.total
        if not (counter := self._counters.pop(key, None)):
            follows_heading = self._has_epoch_heading and reading.counter != STEP
            counter = _Counter(
                *key,
                step,
                counts_one_epoch=reading.epoch_comes_first or follows_heading,
                is_inner=bool(main and not main.is_done),
                claims_training=reading.counter == STEP or not main or main.epoch != self.epoch,
            )
        self._counters[key] = counter
        if len(self._counters) > _MOST_COUNTERS:
            del self._counters[next(iter(self._counters))]
        return counter

    def _advance(self, counter: _Counter, time: datetime, reading: Reading, step: int) -> None:
        is_next_epoch = counter.epoch is not None and (self.epoch or 0) > counter.epoch
        if is_next_epoch and step != counter.step and not (reading.is_bar and step > counter.step):
            counter.counts_one_epoch = step < counter.step
        counter.rise = (*counter.rise[: int(step >= counter.step)], (time, step))
        counter.step, counter.epoch, counter.losses_after = step, self.epoch, 0
        # Beside a step within the epoch, a line's time left may be the epoch's or the whole run's.
        is_clear = reading.is_bar or not counter.counts_one_epoch
        counter.seconds_left = reading.seconds_left if is_clear else None

    def _note_loss(self) -> None:
        """Take a loss on a line with no step, as Trainer prints it, as proof for the bar that runs.

        If the chosen counter has ended unproven, count the loss against it instead.
        """
        main, latest = self._main, self._latest
        if not (main and latest):
            return
        if not latest.is_done and (main.is_done or not main.is_proven or latest is main):
            latest.is_proven = True
            self._choose(latest)
        elif main.is_done and not main.is_proven and main.name != STEP:
            main.losses_after += 1
            if main.losses_after > 1:
                self._main = None

    def _choose(self, counter: _Counter) -> None:
        self._main, counter.claims_training = counter, True


def _takes_over(counter: _Counter, main: _Counter) -> bool:
    """Whether a counter is more likely the training's than the one that was taken for it."""
    if main.is_trusted:
        has_claim = counter.claims_training or counter.is_longer_than(main)
        is_free = main.is_done or counter.in_a_row > _READINGS_TO_TAKE_OVER
        return counter.is_proven and has_claim and is_free
    if counter.is_proven or (main.has_unknown_title and not counter.has_unknown_title):
        return True
    if counter.has_unknown_title and not main.has_unknown_title:
        return False
    return counter.is_longer_than(main) or (main.is_done and not counter.is_inner)
