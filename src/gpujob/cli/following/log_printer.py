"""Prints the lines of one or more jobs, each behind the name of its pod."""

import sys
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import click

from gpujob import GpuJob, LogLine, Source
from gpujob.cli.following.folding import PAUSE, bursts, fold, shared_text
from gpujob.cli.following.progress_bars import ProgressBars, can_redraw
from gpujob.cli.printing.terminal import has_colour
from gpujob.sdk import Job, format_indexes

# No red: in a log it would read as an error.
_COLOURS = ("cyan", "green", "yellow", "blue", "magenta")
_PALETTE = (*_COLOURS, *(f"bright_{colour}" for colour in _COLOURS))

_MOST_TICKS_HELD = 8
_MOST_BYTES_HELD = 8 * 1024 * 1024
_BYTES_AROUND_TEXT = 128  # Its line, with the time.


class LogPrinter:
    """Writes log lines to standard output, with prefixes, folding and progress bars."""

    def __init__(
        self,
        jobs: Sequence[GpuJob],
        *,
        prefix: bool = True,
        timestamps: bool = False,
        folded: bool = False,
        following: bool = False,
    ) -> None:
        self.redraws = can_redraw(sys.stdout)
        """Whether it wants every state of a progress bar, to redraw the bar in place."""
        self._bars = ProgressBars()
        self._names_jobs = len(jobs) > 1
        self._prefix = prefix
        self._timestamps = timestamps
        self._folded = folded
        self._following = following
        self._colour = has_colour(sys.stdout)
        self._encoding = sys.stdout.encoding
        self._first_colours: dict[tuple[str, str], int] = {}
        self._width = pods = 0
        for job in jobs:
            for task in Job(job).tasks.values():
                self._first_colours[job.name, task.name] = pods
                pods += task.replicas
                widest = self._label(job.name, task.name, str(max(task.replicas - 1, 0)), "")
                self._width = max(self._width, len(widest))
        self._held: list[LogLine] = []
        self._bytes_held = self._ticks_held = self._held_at_last_tick = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def print(self, line: LogLine) -> None:
        self.print_all([line])

    def print_all(self, lines: Sequence[LogLine]) -> None:
        """Print lines, with one write for each source's run of them: a write costs the most."""
        for (source, is_passing), group in groupby(lines, attrgetter("source", "is_passing")):
            run = list(group)
            if is_passing:
                self._bars.set(source, self._format(run[-1:]))
                continue
            self._bars.remove(source)
            if self._folded:
                for line in run:
                    self._hold(line)
                continue
            lead = self._lead(source, str(source.index))
            texts = [self._stamped(x, x.text) if self._timestamps else x.text for x in run]
            self._write(lead + f"\n{lead}".join(texts) + "\n")

    def _hold(self, line: LogLine) -> None:
        """Keep a line back, so that it can be folded with the same line from other ranks."""
        # When following, past lines come one pod after another, so a pause there means nothing.
        paused = not self._following and self._held and line.time - self._held[-1].time > PAUSE
        if paused or self._bytes_held >= _MOST_BYTES_HELD:
            self._write_held()
        self._held.append(line)
        self._bytes_held += sys.getsizeof(line.text) + _BYTES_AROUND_TEXT

    def tick(self) -> None:
        """Redraw the bars. Print what was held for folding, once the ranks pause or it is late."""
        self._ticks_held += bool(self._held)
        if len(self._held) == self._held_at_last_tick or self._ticks_held >= _MOST_TICKS_HELD:
            self._write_held()
        self._held_at_last_tick = len(self._held)
        if self._bars.changed:
            self._write("")

    def flush(self) -> None:
        """Print all that waits, and leave the bars as they stand, so that others may write."""
        self._write_held()
        if last_states := self._bars.take_all():
            self._write(last_states)

    def _write_held(self) -> None:
        held, self._held, self._bytes_held, self._ticks_held = self._held, [], 0, 0
        if held:
            parts = bursts(held) if self._following else [held]
            self._write("".join(self._format(group) for part in parts for group in fold(part)))

    def _format(self, group: list[LogLine]) -> str:
        line, is_shared = group[0], len(group) > 1
        text = shared_text(line) if is_shared else line.text
        indexes = str(line.source.index)
        if is_shared:
            indexes = f"{{{format_indexes({line.source.index for line in group})}}}"
        lead = self._lead(line.source, indexes, is_shared)
        return f"{lead}{self._stamped(line, text) if self._timestamps else text}\n"

    @staticmethod
    def _stamped(line: LogLine, text: str) -> str:
        return f"{line.time.isoformat(timespec='milliseconds').replace('+00:00', 'Z')} {text}"

    def _lead(self, source: Source, indexes: str, is_shared: bool = False) -> str:
        """The prefix that goes before a line, padded and coloured."""
        if not self._prefix:
            return ""
        label = self._label(source.job, source.task, indexes, source.container).ljust(self._width)
        if self._colour:
            turn = self._first_colours.get((source.job, source.task), 0) + source.index
            colour = None if is_shared else _PALETTE[turn % len(_PALETTE)]
            label = click.style(label, fg=colour, bold=is_shared or None)
        return f"{label} "

    def _label(self, job: str, task: str, indexes: str, container: str) -> str:
        parts = (job if self._names_jobs else "", f"{task}-{indexes}", container)
        return f"[{'/'.join(filter(None, parts))}]"

    def _write(self, text: str) -> None:
        sys.stdout.buffer.write(self._bars.below(text).encode(self._encoding, "replace"))
        sys.stdout.buffer.flush()
