"""When one attempt made its steps, from the start and the end of a rank's log."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from gpujob.api.printable import printable
from gpujob.api.progress.lines import LineReader
from gpujob.api.progress.metric_names import is_training_loss
from gpujob.api.progress.position import Position
from gpujob.inpod.supervisor import protocol

_ENOUGH_SAMPLES = 50
_LAST_LINES, _MOST_LAST_LINES = 200, 4000
_STEPS_IN_AN_EPOCH = 10_000  # Where only epochs count. A step is whole, and an epoch need not be.
_CLOCK_SKEW = timedelta(seconds=2)
# A log that opens with steps after so long a silence has been rotated.
_FIRST_LINES, _LONGEST_SILENT_START = 8, timedelta(minutes=10)


class Steps(NamedTuple):
    """An attempt went from step `first` to step `last` between `began` and `ended`."""

    first: float
    last: float
    began: datetime
    ended: datetime
    interval: float
    """The seconds between two lines with a step."""
    total: int = 0
    is_cut: bool = False
    """Whether the lines of its steps before `first` are missing."""


class _Line(NamedTuple):
    time: datetime
    text: str
    part: int


class _Sample(NamedTuple):
    line: int
    step: float
    clock: int | None
    """The seconds that a bar says it has run."""


def steps_in(log: Sequence[bytes], attempt: int, start: datetime, end: datetime) -> Steps | None:
    """The steps in these parts of a log, which has timestamps as the API serves them.

    None unless two different steps were logged, which it takes to know their pace.
    """
    lines = _of_attempt(_lines(log), attempt, end)
    samples, total = _samples(lines, _LAST_LINES)
    if len(samples) > _ENOUGH_SAMPLES and samples[-1].line < len(lines) - _LAST_LINES:
        # Search further back, since many ranks' tracebacks, or a last evaluation's bar, may follow
        # the last step.
        samples, total = _samples(lines, _MOST_LAST_LINES)
    if len(samples) < 2:
        return None
    first, second, last = samples[0], samples[1], samples[-1]
    opening, ended = lines[first.line], lines[last.line].time
    seconds = (ended - opening.time).total_seconds()
    # A bar that writes no line feeds has one timestamp for many steps, but a clock of its own.
    if first.clock is not None and last.clock and last.clock - first.clock > seconds + 1:
        seconds = min(last.clock - first.clock, (end - start).total_seconds())
        ended = min(end, opening.time + timedelta(seconds=seconds))
    pace, stride = max(seconds, 0) / (last.step - first.step), second.step - first.step
    covered = min(stride, first.step)  # The first line follows as many steps as the second does.
    began = ended - timedelta(seconds=pace * (last.step - first.step + covered))
    is_rotated = first.line < _FIRST_LINES and opening.time - start > _LONGEST_SILENT_START
    is_cut = opening.part > 0 or is_rotated
    return Steps(first.step - covered, last.step, began, ended, stride * pace, total, is_cut)


def _lines(log: Sequence[bytes]) -> Iterator[_Line]:
    """Each line with its time, and of a line that redraws itself each state."""
    for part, data in enumerate(log):
        for line in data.decode(errors="replace").split("\n"):
            stamp, _, text = line.partition(" ")
            try:
                time = datetime.fromisoformat(stamp)
            except ValueError:
                continue
            yield from (_Line(time, state, part) for state in text.split("\r") if time.tzinfo)


def _of_attempt(lines: Iterator[_Line], attempt: int, end: datetime) -> list[_Line]:
    """The attempt's own lines. A pod that restarts in place has others before and after."""
    own: list[_Line] = []
    for line in lines:
        if line.time > end + _CLOCK_SKEW:
            break
        own.append(line)
        if (mark := protocol.split(line.text)[1]) and mark.get("started"):
            if mark["attempt"] > attempt:
                break
            own = []
    return own


def _samples(lines: list[_Line], last_lines: int) -> tuple[list[_Sample], int]:
    """The rising steps of the training's counter, and its total. It skips a long log's middle."""
    reader, position = LineReader(), Position()
    found: dict[object, list[_Sample]] = {}
    logs_a_loss = False
    for number, line in enumerate(lines):
        has_enough = position.is_sure and len(found.get(position.counter, ())) > _ENOUGH_SAMPLES
        if has_enough and number < len(lines) - last_lines:
            continue
        for reading in reader.read(printable(line.text)):
            position.follow(line.time, reading)
            samples, step = found.setdefault(position.counter, []), position.steps_in_all
            if step is None and position.epoch is not None:
                # An epoch ends with its last loss, and not at its heading. The first may be 0.
                has_loss = any(map(is_training_loss, reading.metrics))
                if logs_a_loss and not has_loss:
                    continue
                step = (position.epoch + 1) * _STEPS_IN_AN_EPOCH
                if has_loss and samples and samples[-1].step == step:
                    samples.pop()
                logs_a_loss = has_loss
            if step is not None and (step > samples[-1].step if samples else step > 0):
                samples.append(_Sample(number, step, reading.seconds_so_far))
    return found.get(position.counter, []), position.total or 0
