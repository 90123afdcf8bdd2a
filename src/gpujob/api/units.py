"""Go's durations, Kubernetes' quantities and ranges of indexes, to and from text."""

import re
from collections.abc import Collection
from datetime import timedelta
from decimal import Decimal
from itertools import groupby

import durationpy

from gpujob.api.model import DURATION

_FOR_EVER = timedelta(days=100 * 365)  # Longer ones would overflow a date.

_DAYS = re.compile(r"([0-9]{1,6})d(.*)")
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]{1,2})|(\w{0,2}))")
_MULTIPLIERS = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", ""], -3)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


def seconds(count: float) -> timedelta:
    return timedelta(seconds=min(count, _FOR_EVER.total_seconds()))


def parse_duration(text: str) -> timedelta:
    """The length of a duration that the schema has accepted, such as `1h30m`."""
    try:
        return min(durationpy.from_str(text), _FOR_EVER)
    except durationpy.DurationError:  # Its form was checked, so it is too long for a timedelta.
        return _FOR_EVER


def parse_length(length: str | float) -> timedelta:
    """Read a duration as a person types it, such as `90`, `1h30m` or `7d`, or raise ValueError."""
    text = f"{length:f}" if isinstance(length, float) else str(length)
    days, rest = found.groups() if (found := _DAYS.fullmatch(text)) else ("0", text)
    for form in rest or ("0" if found else ""), f"{rest}s":
        if re.fullmatch(DURATION, form):
            return min(parse_duration(f"{int(days) * 24}h") + parse_duration(form), _FOR_EVER)
    raise ValueError(f"{length!r} is not a duration such as 90s, 1h30m or 7d")


# The official client has one too, but importing it costs every command 0.4 s or more.
def parse_quantity(value: str | float) -> Decimal:
    """The value of a quantity such as `500m` or `2Gi`. Raises ValueError for anything else."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match or (match[3] or "") not in _MULTIPLIERS:
        raise ValueError(f"{value!r} is not a quantity such as 2, 500m or 4Gi")
    return Decimal(match[1]).scaleb(int(match[2] or 0)) * _MULTIPLIERS[match[3] or ""]


def format_quantity(value: Decimal) -> str:
    return str(int(value)) if value == int(value) else f"{int(value * 1000)}m"


def parse_indexes(text: str) -> set[int]:
    """Read ranges of indexes: `0-2,5` gives {0, 1, 2, 5}."""
    indexes: set[int] = set()
    for span in filter(None, text.split(",")):
        first, _, last = span.partition("-")
        indexes.update(range(int(first), int(last or first) + 1))
    return indexes


def format_indexes(indexes: Collection[int]) -> str:
    if len(indexes) > 1 and max(indexes) - min(indexes) + 1 == len(indexes):
        return f"{min(indexes)}-{max(indexes)}"  # The usual case, and several times quicker.
    spans = []
    for _, pairs in groupby(enumerate(sorted(indexes)), key=lambda pair: pair[1] - pair[0]):
        run = [index for _, index in pairs]
        spans.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(spans)
