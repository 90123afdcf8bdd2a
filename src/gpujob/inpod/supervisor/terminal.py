"""Passes the container's terminal, if it has one, from the supervisor to each attempt's command.

A terminal sends Ctrl-C to one session, and a shell's job control needs it too. Each command runs
in a session of its own, and can take only a terminal that no other session has.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress


class StreamModes:
    """The modes of the standard streams, which every attempt shares and any may change."""

    def __init__(self) -> None:
        self._is_blocking = [os.get_blocking(stream) for stream in range(3)]
        self._of_terminal = termios.tcgetattr(0) if os.isatty(0) else None

    def restore(self) -> None:
        """Undo what a killed command had no time to, such as turning the echo off."""
        for stream, is_blocking in enumerate(self._is_blocking):
            os.set_blocking(stream, is_blocking)
        if self._of_terminal:
            with suppress(termios.error):  # The terminal has hung up.
                termios.tcsetattr(0, termios.TCSANOW, self._of_terminal)


def release() -> None:
    if os.isatty(0):
        handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The kernel sends one.
        with suppress(OSError):
            fcntl.ioctl(0, termios.TIOCNOTTY)
        signal.signal(signal.SIGHUP, handler)


def take() -> None:
    """Make the container's terminal this process's own. Call it in a new session.

    Behind an entrypoint that keeps the terminal, the command goes without.
    """
    with suppress(OSError):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
