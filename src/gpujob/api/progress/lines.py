"""What a line of a log says: a count of steps, an epoch, and metrics."""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from gpujob.api.facts.idleness import IDLE_ANSWER
from gpujob.api.progress.fields import LineField, fields_of, without_numbers
from gpujob.api.progress.metric_names import (
    EVALUATION,
    KNOWN,
    is_of_evaluation,
    is_of_the_optimizer,
    is_well_known,
)
from gpujob.api.progress.tables import Tables
from gpujob.inpod.supervisor import protocol

LONGEST_LINE = 8192
STEP = "step"
"""The name of a counter that the log calls step, iteration or the like."""

_BARS = [
    re.compile(pattern)
    for pattern in (
        # tqdm's, with and without a total. They end at the bracket, and leave their line open.
        r"(?<!\d)(?:\d+%)?\|[^|]*\| *(?P<step>\d+)/(?P<total>\d+|\?) "
        r"\[(?P<tail>[\d:]+[<,][^\]]*)\]",
        r"(?<![\w.])(?P<step>\d+)(?P<total>)(?:it|batch|step) \[(?P<tail>[\d:]+,[^\]]*)\]",
        r"(?:\d+% )?(?<![━╸╺─])[━╸╺─]{3,} +(?P<step>\d+)/(?P<total>\d+|--)(?P<tail> .*|$)",
        r"^ *(?P<step>\d+)/(?P<total>\d+|Unknown) +(?:━{3,}|\[[=>.]{3,}\])(?P<tail>.*)",
    )
]
_MAY_BE_A_BAR = re.compile(r" \[[\d=>.]|[━╸╺]")
_LEFT = re.compile(
    r"(?:<|• |\b(?:eta|remaining(?: time)?)[:=]? *)(?:(\d+) days?, )?(?:(\d+):)?(\d+):(\d\d)\b",
    re.IGNORECASE,
)
_SO_FAR = re.compile(r"^()(?:(\d+):)?(\d+):(\d\d)[<,]")
_OTHER_WORK = re.compile(
    r"(?<![a-z])(?:(?:down|up)?load|writ|fetch|map\b|filter|resolv|generat|tokeni[sz]|predict|infer"
    r"|conver|format|pack|extract|cast|sav|cach|scan|index|pars|(?:pre)?process|encod|read|build"
    r"|creat|prepar|captur|shuffl|group|appl|truncat|install|compil|sampl)",
    re.IGNORECASE,
)
_OTHER_UNITS = re.compile(r"B/s|(?:example|file|shard|row|doc)s?/s")
_EVALUATING = re.compile(rf"(?<![a-z])(?:{EVALUATION})(?![a-z_/])", re.IGNORECASE)
# A line that announces an evaluation, whose results follow on the next.
_ANNOUNCES = re.compile(
    rf"(?<![\w/-])({EVALUATION})(?:(?: \w+){{0,2}}(?::|\.{{3}}) *$|: +[a-z])", re.IGNORECASE
)
_SETTINGS = re.compile(
    r"(?:namespace|config|arg(?:ument)?s|params|settings)[:= ]*[({]['\"]?\w+['\"]?[=:]", re.I
)
_BEST_COMES_FIRST = re.compile(rf"(?:(?!{KNOWN}).)*?\bbest ", re.IGNORECASE)
_TRAINING = re.compile(r"train(?:ing)?|fit(?:ting)?|fine.?tun(?:e|ing)|steps?|iter\w*", re.I)
_SHOWS_A_STEP = re.compile(r"(?<![\w/-])(?:(?:global_)?step|iter(?:ation)?)[\s=:\[]+\d", re.I)


class _Kind(Enum):
    METRIC = auto()
    NOTHING = auto()
    EPOCH = auto()
    SPLIT = auto()
    TOTAL = auto()
    # Of a line's counters, the one that comes last here is taken.
    BATCH = auto()
    ITERATION = auto()
    STEP = auto()


_NOT_A_POSITION = r"(?!.*\b(?:per|every|each|max|best|start|warmup|decay|last|next|from)\W)"
_KINDS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        _Kind.EPOCH: rf"{_NOT_A_POSITION}(?:.* |\w+/)?(?:epoch|ep)(?:\(\w+\))?",
        _Kind.STEP: rf"{_NOT_A_POSITION}(?:.* |train(?:er|ing)?[/_])?(?:global_?)?step"
        r"|(?:.*/)?(?:global_steps?|num_updates|total_timesteps)|steps",
        _Kind.ITERATION: rf"{_NOT_A_POSITION}(?:.* )?(?:iter(?:ation)?|itr?|update|episode)"
        r"(?:\(\w+\))?",
        _Kind.BATCH: rf"{_NOT_A_POSITION}(?:.* )?(?:batch(?:_idx)?|progress)",
        _Kind.TOTAL: r"(?:max|total)_steps",
        _Kind.SPLIT: rf"(?:.* )?(?:train(?:ing)?|{EVALUATION})",
        _Kind.NOTHING: r"v_num|eta|(?:.*[ _])?(?:rank|pid|ip|cuda)|time(?:stamp)?"
        r"|.*\.(?:py|cc|cpp)",
    }.items()
}


@dataclass(slots=True)
class Reading:
    """What one line says. Whatever it does not say is None."""

    step: int | None = None
    total: int | None = None
    counter: str = ""
    """What counts the step: `STEP`, another bar's title without its numbers, or nothing known."""
    is_bar: bool = False
    epoch: float | None = None
    epochs: int | None = None
    epoch_comes_first: bool = False
    """Whether the step follows the epoch on the line, and so may count within it."""
    seconds_left: int | None = None
    seconds_so_far: int | None = None
    """How long a bar of tqdm says it has run."""
    is_evaluation: bool = False
    """Whether the step and the epoch are an evaluation's."""
    metrics: dict[str, float] = field(default_factory=dict)
    """By their whole names. Those under a heading such as `Validation:` begin with that word."""


class LineReader:
    """Reads a log's lines in order."""

    def __init__(self) -> None:
        self._tables = Tables()
        self._announced = ""  # The split that the line before announced, such as `Validating`.
        self._unconfirmed: tuple[int | None, float | None] | None = None

    def copy(self) -> "LineReader":
        twin = copy.copy(self)
        twin._tables = copy.copy(self._tables)
        return twin

    def read(self, text: str) -> Iterator[Reading]:
        """Yield what a line says: a progress bar, and then whatever was printed behind it."""
        text, _ = protocol.split(IDLE_ANSWER.sub("", text))  # The supervisor's marks are JSON too.
        if len(text) > LONGEST_LINE or protocol.stacks_in(text) or self._tables.take_row(text):
            return
        if (rows := self._tables.end_rows()) and _is_progress(reading := _interpret(rows)):
            yield reading
        if _MAY_BE_A_BAR.search(text) and (bar := _find_bar(text)):
            if of_bar := self._read_bar(text[: bar.start()], bar):
                yield of_bar
            text = text[bar.end() :]
            self._announced = ""
        if text.strip() and (of_text := self._read_text(text)):
            yield of_text

    def _read_text(self, text: str) -> Reading | None:
        fields = self._tables.cells(text) or fields_of(text)
        reading, announced, self._announced = _interpret(fields), self._announced, ""
        if not _is_progress(reading, text):
            self._announced = found[1] if (found := _ANNOUNCES.search(text)) else ""
            return None
        if _SETTINGS.search(text) or _recalls_the_best(reading, text):
            return None
        counts = reading.step, reading.epoch
        if counts == (None, None):
            reading = _interpret(fields, announced) if announced else reading
        elif _may_be_settings(reading):  # A setting stays as it is, and a position moves.
            earlier, self._unconfirmed = self._unconfirmed, counts
            if earlier in (None, counts):
                reading.step = reading.epoch = None
        reading.seconds_left = _seconds(_LEFT, text)
        return reading

    def _read_bar(self, title: str, bar: re.Match[str]) -> Reading | None:
        tail, title = bar["tail"], title.rstrip(": ")
        in_title = self._tables.cells(title) or fields_of(title)
        words = " ".join(re.findall(r"[^\W\d]+", without_numbers(title)))
        # A metric's name, as in `val loss 0.5`, does not say what the bar is for.
        purpose = words if not in_title else _without_metrics(words, in_title)
        split = evaluating[0] if (evaluating := _EVALUATING.search(purpose)) else ""
        reading = _interpret([*in_title, *fields_of(f"|{tail}")], split)
        is_other_work = _OTHER_WORK.search(purpose) or _OTHER_UNITS.search(tail)
        is_bare = not (reading.metrics or title or re.search(r"\d:\d\d", tail))  # Keras predicts.
        if is_bare or (is_other_work and not any(map(is_well_known, reading.metrics))):
            return None
        step, total = int(bar["step"][:18]), int(n[:18]) if (n := bar["total"]).isdigit() else None
        reading.is_bar, reading.is_evaluation = True, bool(split)
        if purpose.lower() in ("epoch", "epochs") and reading.epoch is None:
            reading.step, reading.total, reading.epoch, reading.epochs = None, None, step, total
            return reading
        reading.step, reading.total = step, total
        reading.seconds_so_far, reading.seconds_left = (
            _seconds(_SO_FAR, tail),
            _seconds(_LEFT, tail),
        )
        reading.epoch_comes_first = reading.epoch is not None and bool(in_title)
        purpose = re.sub(r"(?i)\bepoch\b", "", purpose).strip()
        reading.counter = STEP if _TRAINING.search(purpose) else purpose
        return reading


def shows_a_step(line: str) -> bool:
    """Whether a line says that training has made a step. A bar that stands at 0 does not."""
    has_numbers = any(
        found.step or not all(map(is_of_the_optimizer, found.metrics))
        for found in LineReader().read(line)
    )
    return has_numbers or bool(_SHOWS_A_STEP.search(line[:LONGEST_LINE]))


def _find_bar(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(text) for pattern in _BARS)), None)


def _without_metrics(words: str, fields: Iterable[LineField]) -> str:
    for found in fields:
        if found.label.is_joined and _kind(found.label.name) is _Kind.METRIC:
            words = words.replace(found.label.name, "", 1)
    return words.strip()


def _is_progress(reading: Reading, text: str = "") -> bool:
    """Whether the numbers are about training. Prose and settings have numbers too."""
    if any(map(is_well_known, reading.metrics)):
        return True
    if reading.counter == STEP:
        return bool(reading.metrics or reading.total or reading.epoch is not None)
    if reading.step is not None or reading.epoch is not None:
        is_measured = not all(value.is_integer() for value in reading.metrics.values())
        is_heading = reading.epoch is not None and not (
            reading.metrics or re.search(r"(?i)(?:epoch|ep|batch)\W? *[:=]", text)
        )
        return is_measured or is_heading or bool(reading.epochs or reading.epoch_comes_first)
    return reading.total is not None


def _recalls_the_best(reading: Reading, text: str) -> bool:
    """Whether it repeats an earlier value under a plain name, as `Best model: loss 0.5` does."""
    is_named = any("best" in name.lower() for name in reading.metrics)
    return "best" in text.lower() and not is_named and bool(_BEST_COMES_FIRST.match(text))


def _may_be_settings(reading: Reading) -> bool:
    """Whether it has counts beside a learning rate and nothing measured: `lr=0.1 steps=1000`."""
    known = [*filter(is_well_known, reading.metrics)]
    has_total = reading.total or reading.epochs
    return bool(known) and all(map(is_of_the_optimizer, known)) and not has_total


@lru_cache(maxsize=4096)
def _kind(name: str) -> _Kind:
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(name)), _Kind.METRIC)


def _interpret(fields: Iterable[LineField], split: str = "") -> Reading:
    """Sort a line's numbers into its counters and its metrics."""
    reading, metrics = Reading(), _Metrics(split)
    counts: list[tuple[_Kind, LineField]] = []
    for found in fields:
        kind = _kind(found.label.name) if found.label.name else _Kind.SPLIT
        if kind in (_Kind.METRIC, _Kind.NOTHING) or found.is_bracketed:
            metrics.add(found, is_metric=kind is _Kind.METRIC)
            continue
        if kind is _Kind.SPLIT and not found.is_whole:  # As in `train: 0.5, val: 0.7`.
            metrics.add(found, is_metric=bool(found.label.name))
            continue
        metrics.heading = found.label.split or metrics.heading
        if found.value is not None and (kind is not _Kind.SPLIT or not metrics.found):
            counts.append((kind, found))
            reading.is_evaluation |= is_of_evaluation(metrics.heading)
    reading.metrics = metrics.result()
    _take_counts(reading, counts)
    return reading


def _take_counts(reading: Reading, counts: list[tuple[_Kind, LineField]]) -> None:
    """Choose the step and the epoch among a line's counts."""
    epoch = next((found for kind, found in counts if kind is _Kind.EPOCH), None)
    # With no name, as in `[3][100/2000]`, the last count is the step and one before it the epoch.
    bare = [
        found
        for kind, found in counts
        if kind is _Kind.SPLIT and (found.total or found.label.name or not found.follows_words)
    ]
    if not epoch and len(bare) > 1:
        epoch = bare[-2]
    steps = [(k, found) for k, found in counts if k.value >= _Kind.BATCH.value and found.is_whole]
    steps += [(_Kind.SPLIT, found) for found in bare[-1:] if found.total or not found.label.name]
    if epoch:
        reading.epoch, reading.epochs = epoch.value, epoch.total
    if steps:
        kind, step = max(steps, key=lambda pair: (pair[1].total is not None, pair[0].value))
        reading.step, reading.total = int(step.value or 0), step.total
        reading.counter = STEP if kind.value >= _Kind.ITERATION.value else ""
        order = [found for _, found in counts]
        is_first = epoch and epoch.is_whole and order.index(epoch) < order.index(step)
        reading.epoch_comes_first = bool(is_first and (step.total or not reading.counter))
    stated = (int(found.value or 0) for k, found in counts if k is _Kind.TOTAL and found.is_whole)
    reading.total = reading.total or next(stated, None)


class _Metrics:
    """Collects a line's metrics, and keeps those of an evaluation apart."""

    def __init__(self, heading: str) -> None:
        self.heading = heading
        """The last split that stood by itself, as in `Validation: loss 0.5`."""
        self.found: dict[str, float] = {}
        self._named_split = ""  # The last that began a name, as in `val loss 0.5 acc 0.9`.
        self._unsure: set[str] = set()
        self._awaited = ""  # The metric whose better value may follow in brackets.

    def add(self, found: LineField, *, is_metric: bool) -> None:
        label, awaited, self._awaited = found.label, self._awaited, ""
        if found.is_bracketed and awaited and found.value is not None:
            self.found[awaited] = found.value
        if label.split_is_named:
            self._named_split = label.split if label.name.startswith(f"{label.split} ") else ""
        elif label.split:
            self.heading, self._named_split = label.split, ""
        if not is_metric or found.value is None or not (label.is_joined or label.stands_alone):
            return
        name = self._whole_name(label.name, label.split_is_named)
        if not label.is_joined:
            self._unsure.add(name)
        if found.total is None:
            self.found[name] = found.value
        # `98/100 (98%)` has its value in the brackets, and an evaluation its running average.
        if found.total is not None or is_of_evaluation(self.heading):
            self._awaited = name

    def result(self) -> dict[str, float]:
        """The line's metrics, by name.

        A word that only stands before a number, and may be prose, counts as a metric only if the
        line has a well-known metric too.
        """
        if self._unsure and not any(map(is_well_known, self.found.keys() - self._unsure)):
            return {name: value for name, value in self.found.items() if name not in self._unsure}
        return self.found

    def _whole_name(self, name: str, has_split: bool) -> str:
        split = self._named_split if self._named_split and is_well_known(name) else self.heading
        if has_split or not is_of_evaluation(split):
            return name
        return name if is_of_evaluation(name) or is_of_the_optimizer(name) else f"{split} {name}"


def _seconds(pattern: re.Pattern[str], text: str) -> int | None:
    if not (found := pattern.search(text)):
        return None
    days, hours, minutes, seconds = (int((part or "0")[:9]) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
