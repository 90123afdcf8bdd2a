"""Joins this terminal to a command in a pod."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from gpujob import GpuJob, Rank
from gpujob.sdk import Job, printable

_CHUNK = 64 * 1024
_LONGEST_LINE = 1024 * 1024


def write(stream: str, data: bytes) -> None:
    output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    output.write(data)
    output.flush()


async def read_stdin() -> AsyncIterator[bytes]:
    """Standard input, read on a daemon thread: a loop can neither watch a file nor stop a read."""
    loop, chunks = asyncio.get_running_loop(), asyncio.Queue[bytes](1)

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # The command ended first.
            while True:
                data = _read_chunk()
                asyncio.run_coroutine_threadsafe(chunks.put(data), loop).result()
                if not data:
                    return

    threading.Thread(target=read, daemon=True).start()
    while data := await chunks.get():
        yield data


def _read_chunk() -> bytes:
    try:
        # Not through sys.stdin, whose lock this thread would still hold when Python exits.
        return os.read(sys.stdin.fileno(), _CHUNK)
    except OSError:  # The terminal has gone.
        return b""


class SharedStdin:
    """Standard input, for one connection after another. A second reader would take some of it."""

    def __init__(self) -> None:
        self._chunks = read_stdin()
        self._next: asyncio.Future[bytes] | None = None

    async def read(self) -> AsyncIterator[bytes]:
        while True:
            # A connection that ends must not cancel the read, which would end the input.
            self._next = self._next or asyncio.ensure_future(anext(self._chunks, b""))
            data, self._next = await asyncio.shield(self._next), None
            if not data:
                return
            yield data


async def window_sizes() -> AsyncIterator[os.terminal_size]:
    """The terminal's size now, and after each change."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGWINCH, changed.set)
    while True:
        changed.clear()
        # shutil prefers COLUMNS and LINES, which a resize does not change.
        yield os.get_terminal_size(0) if os.isatty(0) else shutil.get_terminal_size()
        await changed.wait()


@contextmanager
def raw_keyboard() -> Iterator[None]:
    """Put the terminal in raw mode, so that every key goes to the pod, Ctrl-C included."""
    import termios
    import tty

    keyboard = sys.stdin.fileno()
    settings = termios.tcgetattr(keyboard)
    tty.setraw(keyboard, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(keyboard, termios.TCSADRAIN, settings)


class PrefixPrinter:
    """Prints whole lines, each behind the name of its pod, as `logs` does."""

    def __init__(self, job: GpuJob) -> None:
        last = (Rank(task.name, task.replicas - 1, None) for task in Job(job).tasks.values())
        self._width = max(len(f"[{rank}]") for rank in last)
        self._unfinished: dict[tuple[Rank, str], bytes] = {}

    def label(self, rank: Rank) -> str:
        return f"[{rank}]".ljust(self._width)

    def print(self, rank: Rank, stream: str, data: bytes) -> None:
        *lines, rest = (self._unfinished.pop((rank, stream), b"") + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[rank, stream] = rest
        label = self.label(rank)
        text = "".join(f"{label} {printable(line.decode(errors='replace'))}\n" for line in lines)
        write(stream, text.encode(sys.stdout.encoding, "replace"))

    def flush(self) -> None:
        for rank, stream in list(self._unfinished):
            self.print(rank, stream, b"\n")
