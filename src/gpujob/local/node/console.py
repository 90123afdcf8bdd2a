"""The standard streams of a container's command, and what `attach` does with its input."""

import asyncio
import os
import subprocess
import termios

from gpujob.local.node.logs import Log
from gpujob.local.node.objects import ContainerSpec

_FULL_INPUT_SECONDS = 0.01


class Console:
    """Pipes, or with `tty` a terminal. The caller must await `record`, or else call `close`."""

    def __init__(self, spec: ContainerSpec) -> None:
        self.tty = spec.tty
        self.passes_end_on = spec.stdin_once and not spec.tty
        """Whether the command's input ends with that of the first to attach."""
        self._input: int | None = None
        if spec.tty:
            self._output, output = os.openpty()
            stdin, self._input = os.dup(output), os.dup(self._output)
        else:
            self._output, output = os.pipe()
            stdin, self._input = os.pipe() if spec.stdin else (subprocess.DEVNULL, None)
        if self._input is not None:
            os.set_blocking(self._input, False)
        self.streams = (stdin, output, output)
        """The command's ends."""

    def close_streams(self) -> None:
        """Close our copies of the command's ends. Call it once the command has its own."""
        for stream in set(self.streams) - {subprocess.DEVNULL}:
            os.close(stream)

    async def record(self, log: Log) -> None:
        try:
            await log.record(self._output)
        finally:
            self._close_input()

    def close(self) -> None:
        os.close(self._output)
        self._close_input()

    async def write(self, data: bytes) -> None:
        """Send data to the command's input. What it will never read is dropped."""
        while data and self._input is not None:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:  # Several may be attached, and a loop takes only one writer.
                await asyncio.sleep(_FULL_INPUT_SECONDS)
            except OSError:
                return

    async def end_input(self) -> None:
        if self.passes_end_on:
            self._close_input()

    def resize(self, columns: int, lines: int) -> None:
        if self.tty and self._input is not None:
            termios.tcsetwinsize(self._input, (lines, columns))

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
        self._input = None
