"""Shows how far a copy has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpujob.cli.printing.terminal import say

_LINE_SECONDS = 5


@contextmanager
def showing_progress(
    *, wanted: bool = True
) -> Iterator[Callable[[int, int | None], object] | None]:
    """Yields what to call with the bytes so far and in all. With no terminal it prints lines."""
    if not wanted:
        yield None
    elif sys.stderr.isatty():
        yield from _bar()
    else:
        yield _lines()


def _bar() -> Iterator[Callable[[int, int | None], object]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("", total=None)
        yield lambda done, total: display.update(bar, completed=done, total=total)


def _lines() -> Callable[[int, int | None], object]:
    due = time.monotonic() + _LINE_SECONDS

    def show(done: int, total: int | None) -> None:
        nonlocal due
        if done and total and time.monotonic() > due:
            from rich.filesize import decimal

            say(f"Copied {decimal(done)} of {decimal(total)} ({done / total:.0%})")
            due = time.monotonic() + _LINE_SECONDS

    return show
