"""Passes the container's terminal, if it has one, from the supervisor to each attempt's command.

A terminal sends Ctrl-C to one session, and a shell's job control needs it too. Each command runs
in a session of its own, and can take only a terminal that no other session has.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress


def release() -> None:
    if os.isatty(0):
        handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The kernel sends one.
        with suppress(OSError):
            fcntl.ioctl(0, termios.TIOCNOTTY)
        signal.signal(signal.SIGHUP, handler)


def take() -> None:
    """In a new session. Behind an entrypoint that keeps the terminal, the command goes without."""
    with suppress(OSError):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
