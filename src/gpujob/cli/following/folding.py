"""Merges a line that many ranks print into one, for `--fold`."""

import heapq
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import attrgetter

from gpujob import LogLine, Source

_TORCH_RANK = re.compile(r"^\[rank\d+\]: ?")  # PyTorch puts it before each line of a traceback.
PAUSE = timedelta(seconds=1)
"""Lines are not folded across a longer silence."""


def shared_text(line: LogLine) -> str:
    """The line's text without PyTorch's rank prefix, so that ranks' lines compare equal."""
    return _TORCH_RANK.sub("", line.text)


def bursts(lines: Iterable[LogLine]) -> Iterator[list[LogLine]]:
    """The lines in order of time, cut at each pause. Each pod's lines keep their order."""
    by_source: dict[Source, list[LogLine]] = defaultdict(list)
    for line in lines:
        by_source[line.source].append(line)
    burst: list[LogLine] = []
    for line in heapq.merge(*by_source.values(), key=attrgetter("time")):
        if burst and line.time - burst[-1].time > PAUSE:
            yield burst
            burst = []
        burst.append(line)
    if burst:
        yield burst


def fold(lines: Iterable[LogLine]) -> list[list[LogLine]]:
    """Groups of like lines from one task's pods. Each pod's lines keep their order."""
    groups: list[list[LogLine]] = []
    places: dict[tuple[str, str, str, str], list[int]] = defaultdict(list)
    last_place: dict[Source, int] = {}
    for line in lines:
        source = line.source
        alike = places[source.job, source.task, source.container, shared_text(line)]
        position = bisect_right(alike, last_place.get(source, -1))
        if position == len(alike):
            alike.append(len(groups))
            groups.append([])
        last_place[source] = alike[position]
        groups[alike[position]].append(line)
    return groups
