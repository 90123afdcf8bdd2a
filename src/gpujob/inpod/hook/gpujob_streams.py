"""Lends a process's standard streams to `gpujob attach`, with line editing on a terminal."""

from __future__ import annotations

import io
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_ERASE_AND_END = b"\x15\x04"  # Ctrl-U and Ctrl-D.


class Streams:
    def __init__(self) -> None:
        self._has_readline_seen_a_terminal = False

    @contextmanager
    def lent(self, stream: int, control: socket.socket) -> Iterator[None]:
        """Use the stream, whose other end lasts as long as that of `control`, and then close it.

        The descriptors are replaced too, since Python edits a line only on 0 and 1.
        """
        before = sys.stdin, sys.stdout, sys.stderr
        for output in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):
                output.flush()
        with ExitStack() as undo:
            undo.callback(os.close, stream)
            for number in range(3):
                undo.callback(os.close, kept := os.dup(number))
                undo.callback(os.dup2, kept, number)
                os.dup2(stream, number)
            if edits_lines := os.isatty(stream) and self._start_readline():
                undo.enter_context(_ending_input_with(control))
            undo.enter_context(self.without_readline())
            sys.stdin, sys.stdout, sys.stderr = (
                io.TextIOWrapper(_Stream(n, mode, False), "utf-8", "replace", write_through=True)
                for n, mode in ((0 if edits_lines else stream, "r"), (1, "w"), (2, "w"))
            )
            try:
                yield
            finally:
                sys.stdin, sys.stdout, sys.stderr = before

    @contextmanager
    def without_readline(self) -> Iterator[None]:
        """Put off its first import until there is a terminal, since it looks for one only then."""
        sys.modules.setdefault("readline", None)  # type: ignore[arg-type]
        try:
            yield
        finally:
            if sys.modules.get("readline") is None:
                sys.modules.pop("readline", None)

    def _start_readline(self) -> bool:
        """Whether it can edit lines. libedit cannot, if it was imported with no terminal."""
        if readline := sys.modules.get("readline"):
            return self._has_readline_seen_a_terminal or "libedit" not in str(readline.__doc__)
        self._has_readline_seen_a_terminal = True
        with ExitStack() as undo, suppress(ImportError):
            if "TERM" not in os.environ:
                os.putenv("TERM", "xterm")  # As `kubectl exec` assumes.
                undo.callback(os.unsetenv, "TERM")
            __import__("readline")
        return True


class _Stream(io.FileIO):
    """A lent stream that never raises, since the program must not fail for it.

    When its other end has gone, input ends and output is dropped.
    """

    def read(self, size: int | None = -1) -> bytes:
        with suppress(OSError):
            return super().read(1)  # The commands that follow are for the next stop.
        return b""

    def write(self, data: Any) -> int:
        rest = bytes(data)
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self.fileno(), rest) :]
        return len(data)


@contextmanager
def _ending_input_with(control: socket.socket) -> Iterator[None]:
    """Type the end of input once the socket closes. libedit would spin on a dead terminal."""

    def watch() -> None:
        closing = select.poll()
        closing.register(control, select.POLLHUP)
        closing.poll()
        keys, typing = os.pipe()
        os.write(typing, _ERASE_AND_END)
        os.dup2(keys, 0)
        os.close(keys)
        os.close(typing)

    watcher = threading.Thread(target=watch, name="gpujob-attach", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        control.shutdown(socket.SHUT_RDWR)
        watcher.join()
