"""Screens that are redrawn: until the user leaves, or until the whole answer has come."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gpujob.cli.screens.layout import cut, page, plain

T = TypeVar("T")


async def keep_showing(
    console: Console, states: AsyncIterator[T], draw: Callable[[T, int, int], Iterable[Text]]
) -> None:
    """Redraw the whole screen for each state, until the user presses q.

    `draw` is given a state, and the window's width and height.
    """
    state = await anext(states)  # An error here is printed on the ordinary screen.
    leave = asyncio.Event()
    with Live(console=console, screen=True, auto_refresh=False) as live, _on_q(leave.set):

        async def redraw(state: T) -> None:
            while True:
                lines = draw(state, console.width, console.height)
                live.update(page(console, lines), refresh=True)
                state = await anext(states)

        try:
            async with asyncio.TaskGroup() as tasks:
                drawing = tasks.create_task(redraw(state))
                await leave.wait()
                drawing.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


@contextmanager
def previews(console: Console) -> Iterator[Callable[[Iterable[Text], str], None]]:
    """Shows a part of an answer, above a note of what it lacks. The block's end erases it."""
    live = Live(console=console, transient=True, auto_refresh=False)

    def preview(lines: Iterable[Text], note: str) -> None:
        # What has scrolled out of the window cannot be erased.
        shown = [*islice(lines, max(console.height - 2, 0)), plain(note, "dim")]
        live.start()
        live.update(page(console, (cut(line, console.width) for line in shown)), refresh=True)

    try:
        yield preview
    finally:
        live.stop()


@contextmanager
def _on_q(leave: Callable[[], None]) -> Iterator[None]:
    """Call `leave` when q is pressed, and keep other keys from being echoed."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    import termios
    import tty

    keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()

    def read() -> None:
        if not (keys := os.read(keyboard, 64)) or b"q" in keys:
            leave()

    settings = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    loop.add_reader(keyboard, read)
    try:
        yield
    finally:
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, settings)
