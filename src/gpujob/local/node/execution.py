"""A second command in a running container, with pipes or a terminal for whoever asked."""

import asyncio
import contextlib
import os
import subprocess
import termios
from collections.abc import AsyncIterator, Callable, Sequence

from gpujob.kube.exec import Channel
from gpujob.kube.websocket import CHUNK
from gpujob.local.node.runtime import ContainerProcess, StartError, cannot_exec

_END_OF_FILE = b"\x04"  # Ctrl-D.


class Execution:
    """The command of one `exec`. Once it has started, the caller must await `close`."""

    def __init__(self, *, tty: bool) -> None:
        self._tty = tty
        self._ends: dict[Channel, int] = {}

    async def start(
        self, process: ContainerProcess, command: Sequence[str], *, stdin: bool
    ) -> None:
        """Start the command, or raise StartError."""
        tty = self._tty
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            undo.callback(self._close_ends)
            try:
                streams = self._open_terminal(process, theirs) if tty else self._open_pipes(theirs)
                self._child = await process.spawn(command, streams, tty=tty)
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                cause = getattr(error, "strerror", None) or str(error)
                raise StartError(cannot_exec(command[0], cause)) from error
            undo.pop_all()
        for end in self._ends.values():
            os.set_blocking(end, False)
        if not stdin:
            os.close(self._ends.pop(Channel.STDIN))
        self.outputs = [channel for channel in self._ends if channel is not Channel.STDIN]
        self._exit = asyncio.create_task(self._child.wait())

    async def read(self, channel: Channel) -> AsyncIterator[bytes]:
        """Yield its output. A pipe ends with its last writer, and a terminal with the command."""
        loop, end = asyncio.get_running_loop(), self._ends[channel]
        while True:
            try:
                if not (data := os.read(end, CHUNK)):
                    return
            except BlockingIOError:
                if self._tty and self._exit.done():
                    return
                await self._until(end, loop.add_reader, loop.remove_reader)
            except OSError:  # How a terminal says that nobody has it open.
                return
            else:
                yield data
                await asyncio.sleep(0)  # Or `yes` could keep the node to itself.

    async def write(self, data: bytes) -> None:
        """Send data to the command's input. What it will never read is dropped."""
        loop = asyncio.get_running_loop()
        while data and Channel.STDIN in self._ends and not (self._tty and self._exit.done()):
            try:
                data = data[os.write(self._ends[Channel.STDIN], data) :]
            except BlockingIOError:
                await self._until(self._ends[Channel.STDIN], loop.add_writer, loop.remove_writer)
            except OSError:
                return

    async def end_input(self) -> None:
        if self._tty:
            await self.write(_END_OF_FILE)
        if Channel.STDIN in self._ends:
            os.close(self._ends.pop(Channel.STDIN))

    def resize(self, columns: int, lines: int) -> None:
        if self._tty:
            termios.tcsetwinsize(self._ends[Channel.STDOUT], (lines, columns))

    async def wait(self) -> int:
        """The exit code, as a shell gives it."""
        return await asyncio.shield(self._exit)

    async def close(self) -> None:
        self._close_ends()
        self._child.kill()
        await self.wait()

    def _open_terminal(self, process: ContainerProcess, theirs: contextlib.ExitStack) -> list[int]:
        self._ends[Channel.STDOUT], terminal = process.open_terminal()
        theirs.callback(os.close, terminal)
        self._ends[Channel.STDIN] = os.dup(self._ends[Channel.STDOUT])
        return [terminal] * 3

    def _open_pipes(self, theirs: contextlib.ExitStack) -> list[int]:
        streams = []
        for channel in Channel.STDIN, Channel.STDOUT, Channel.STDERR:
            ends = os.pipe()
            stream, self._ends[channel] = ends if channel is Channel.STDIN else reversed(ends)
            theirs.callback(os.close, stream)
            streams.append(stream)
        return streams

    def _close_ends(self) -> None:
        while self._ends:
            os.close(self._ends.popitem()[1])

    async def _until(
        self, end: int, watch: Callable[..., object], unwatch: Callable[[int], object]
    ) -> None:
        """Wait until the descriptor is ready, or a terminal's command has ended."""
        ready = asyncio.Event()

        def wake(*_: object) -> None:
            ready.set()

        watch(end, wake)
        if self._tty:
            self._exit.add_done_callback(wake)
        try:
            await ready.wait()
        finally:
            self._exit.remove_done_callback(wake)
            unwatch(end)
