"""The numbers in one log line: a progress bar, a dict or JSON, or `name=value` pairs."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gpujob.inpod.supervisor import protocol

LONGEST_LINE = 4096

# It must end where the word does: 12:30, 5ms, 1.2.3 and 1,234 are not 12, 5, 1.2 and 1.
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)(?![\w:/]|[.,]\d)"
_COUNT = r"\d{1,3}(?:,\d{3})+|\d+"
_NAME = r"(?<![\w/.-])[a-z][\w/@.-]{0,63}"
_PAIR = re.compile(rf"({_NAME})(\s*[=:]\s*|\s+)(?:tensor\()?({_NUMBER})", re.IGNORECASE)
_WELL_KNOWN = re.compile(
    r"loss|(?<![a-z])(acc|accuracy|ppl|perplexity|reward|lr|learning_rate|grad_norm)(?![a-z])",
    re.IGNORECASE,
)
_STEPS = ("step", "global_step", "iter", "iteration")
_TOTALS = ("max_steps", "total_steps")
_STEP = re.compile(
    rf"(?<![\w/-])(?:{'|'.join(_STEPS)})[\s=:\[]+({_COUNT})(?:\s*(?:/|of)\s*({_COUNT}))?(?!\w|\.\d)",
    re.IGNORECASE,
)
_EPOCH = re.compile(r"(?<![\w/-])epoch[\s=:\[]+(\d+(?:\.\d+)?)", re.IGNORECASE)
_TQDM = re.compile(r"\d%\|[^|]*\| *(\d+)/(\d+) \[[\d:]+<([\d:]+|\?), *([^,\]]*)([^\]]*)\]")
_RICH = re.compile(r"[━╸╺] +(\d+)/(\d+) +[\d:]+ • ([\d:]+|[-:]+) *(\S*)(.*)")  # Lightning's.
_NOT_TRAINING = re.compile(
    r"load|writ|fetch|map\b|filter|resolv|generat|tokeniz|valid|sanity|test|predict|eval",
    re.IGNORECASE,
)
_NOT_METRICS = {*_STEPS, *_TOTALS, "epoch", "v_num", "rank", "pid", "time", "timestamp", "cuda"}


@dataclass(frozen=True, slots=True)
class Reading:
    """What one line says. Whatever it does not say is None."""

    step: int | None = None
    total: int | None = None
    epoch: float | None = None
    seconds_left: int | None = None
    bar: str | None = None
    """The title of the progress bar that it is, without numbers."""
    metrics: dict[str, float] = field(default_factory=dict)


def is_well_known(metric: str) -> bool:
    return _WELL_KNOWN.search(metric) is not None


def read_line(text: str) -> Iterator[Reading]:
    """Yield what a line says: a progress bar, then any metrics after it.

    tqdm leaves its line open, so whatever is printed next may follow a bar.
    """
    text, _ = protocol.split(text)  # The supervisor's marks are JSON too.
    if len(text) > LONGEST_LINE or protocol.stacks_in(text):
        return
    if bar := _TQDM.search(text) or _RICH.search(text):
        title, text = text[: bar.start()], text[bar.end() :]
        if not (_NOT_TRAINING.search(title) or "B/s" in bar[4]):
            yield _bar(title, bar)
    if reading := _mapping(text) or _pairs(text):
        yield reading


def shows_a_step(line: str) -> bool:
    """Whether a line says that training has made a step. A bar that stands at 0 does not."""
    readings = read_line(line)
    has_numbers = any(reading.step or reading.bar is None for reading in readings)
    return has_numbers or bool(_STEP.search(line[:LONGEST_LINE]))


def _bar(title: str, bar: re.Match[str]) -> Reading:
    parts = bar[3].split(":")
    left = None
    if all(part.isdecimal() for part in parts):
        left = sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))
    name = re.sub(r"[^A-Za-z]", "", _PAIR.sub(r"\1", title))
    metrics = _metrics(f"{title.rpartition(':')[0]} {bar[5]}")
    return Reading(int(bar[1]), int(bar[2]), _epoch(title), left, name, metrics)


def _mapping(text: str) -> Reading | None:
    """Read JSON, or a dict as Python prints one. Trainer puts its numbers in quotes."""
    if (start := text.find("{")) < 0 or not text.rstrip().endswith("}"):
        return None
    parse = json.loads if text[start + 1 :].lstrip().startswith('"') else ast.literal_eval
    try:
        mapping = parse(text[start:])
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return _pairs(re.sub("['\"]", "", text))  # Such as a dict with nan in it.
    values = dict(_numbers(mapping))
    step, total = (
        next((int(values[name]) for name in names if values.get(name, 0.5).is_integer()), None)
        for names in (_STEPS, _TOTALS)
    )
    metrics = {name: value for name, value in values.items() if name not in _NOT_METRICS}
    return Reading(step, total, values.get("epoch"), metrics=metrics)


def _numbers(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{name}/{key}" if name else str(key))
    elif name and type(value) in (int, float, str):
        with suppress(ValueError, OverflowError):
            yield name[:64], float(str(value))


def _pairs(text: str) -> Reading | None:
    """Read `name=value` pairs. Prose has numbers too, so it needs a step or a known metric."""
    step = _STEP.search(text)
    if not (step or _WELL_KNOWN.search(text)):
        return None
    metrics = _metrics(text)
    if not (any(map(is_well_known, metrics)) or (step and (metrics or step[2]))):
        return None
    counts = step.groups() if step else (None, None)
    at, total = (int(count.replace(",", "")) if count else None for count in counts)
    return Reading(at, total, _epoch(text), metrics=metrics)


def _metrics(text: str) -> dict[str, float]:
    return {
        name: float(value)
        for name, joint, value in _PAIR.findall(text)
        if name.lower() not in _NOT_METRICS and (joint.strip() or is_well_known(name))
    }


def _epoch(text: str) -> float | None:
    return float(found[1]) if (found := _EPOCH.search(text)) else None
