"""A command with no namespaces, under a reaper that can kill it with all its descendants."""

import asyncio
import contextlib
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from gpujob.local import reaper


class ProcessTree:
    """The caller's end of `reaper.py`. If the caller dies, so does the whole tree."""

    def __init__(self, stdin: int, stdout: int, stderr: int | IO[bytes]) -> None:
        """Start the reaper, which waits for `run`. The caller must call `close` in the end."""
        self._channel, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            undo.callback(self._channel.close)
            self.monitor = subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            undo.pop_all()

    def run(
        self, command: Sequence[str], env: Mapping[str, str], workdir: Path, *, tty: bool = False
    ) -> None:
        """Send the command. Unlike a command line, the socket is hidden from other users."""
        with contextlib.suppress(ConnectionError):  # `answer` then finds that it has gone.
            self._channel.sendall(marshal.dumps(([*command], dict(env), os.fspath(workdir), tty)))
        self._channel.setblocking(False)

    async def answer(self) -> int | None:
        """Wait for the reaper's next answer. None means that it has ended."""
        with contextlib.suppress(ConnectionError):
            if data := await asyncio.get_running_loop().sock_recv(self._channel, 1):
                return data[0]
        return None

    def send(self, number: signal.Signals) -> None:
        """Signal the command, once it has started. SIGKILL goes to its whole process group."""
        with contextlib.suppress(OSError):
            self._channel.send(bytes([number]))

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Kill whatever still runs, and wait until it has gone."""
        self._channel.close()
        self.monitor.wait()
