"""One run of a container's command, as a plain process."""

import asyncio
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from gpujob.inpod.supervisor.ranks import CONTAINER_VARIABLE
from gpujob.local import linux, reaper
from gpujob.local.node.console import Console
from gpujob.local.node.logs import Log
from gpujob.local.node.objects import ContainerSpec
from gpujob.local.node.plain.rewriting import Rewriter
from gpujob.local.node.runtime import KILLED, Child, ContainerProcess, StartError, cannot_exec
from gpujob.local.process_tree import ProcessTree


class PlainCommand(Child):
    """The container's command, or a further one, and whatever it leaves running."""

    _reapers: ClassVar[set[int]] = set()

    def __init__(self, streams: Sequence[int]) -> None:
        self.tree = ProcessTree(*streams)
        self.pid = self.tree.monitor.pid
        self._reapers.add(self.pid)
        loop = asyncio.get_running_loop()
        self.start_error: asyncio.Future[int | None] = loop.create_future()
        self._code: asyncio.Future[int] = loop.create_future()
        self.gone = asyncio.create_task(self._follow())

    async def wait(self) -> int:
        return await asyncio.shield(self._code)

    def kill(self) -> None:
        self.tree.send(signal.SIGKILL)

    async def _follow(self) -> None:
        self.start_error.set_result(await self.tree.answer())
        code = await self.tree.answer()
        self._code.set_result(KILLED if code is None else code)
        await self.tree.answer()
        self.tree.close()
        self._reapers.remove(self.pid)
        if self.tree.monitor.returncode:  # The reaper was killed, and the node has its children.
            reaper.kill_children(but=self._reapers)


class PlainProcess(ContainerProcess):
    def __init__(
        self,
        container: ContainerSpec,
        command: Sequence[str],
        env: Mapping[str, str],
        workdir: Path,
        rewriter: Rewriter,
        pod_commands: set[PlainCommand],
        log: Log,
    ) -> None:
        """Start the command, or raise StartError. It is in `pod_commands` while it runs."""
        if any("\0" in text for text in (*command, *env.values())):
            raise StartError("a variable or a path holds a NUL byte")
        self._program = command[0]
        self._workdir = workdir
        self._rewriter = rewriter
        self._pod_commands = pod_commands
        self._commands: set[PlainCommand] = set()
        self._ended = False
        self.console = console = Console(container)
        try:
            self._main = self._add(console.streams)
        except OSError as error:
            console.close()
            raise StartError(str(error)) from error
        finally:
            console.close_streams()
        self._env = {**env, CONTAINER_VARIABLE: str(self._main.pid)}
        env = {"TERM": "xterm", **self._env} if console.tty else self._env
        self._main.tree.run(command, env, workdir, tty=console.tty)
        self._recording = asyncio.create_task(console.record(log))

    async def started(self) -> bool:
        return await self._main.start_error == 0

    async def wait(self) -> int:
        code = await self._main.wait()
        self.kill()  # What the command, or an `exec`, left running.
        await asyncio.gather(*(command.gone for command in self._commands), self._recording)
        if number := await self._main.start_error:
            raise StartError(cannot_exec(self._program, os.strerror(number)))
        return code

    def terminate(self) -> None:
        self._main.tree.send(signal.SIGTERM)

    def kill(self) -> None:
        self._ended = True
        for command in self._commands:
            command.tree.kill()

    async def spawn(
        self, command: Sequence[str], streams: Sequence[int], *, tty: bool = False
    ) -> Child:
        if self._ended:
            raise ProcessLookupError("the container has ended")
        if any("\0" in word for word in command):
            raise ValueError("embedded null byte")
        env = {"TERM": "xterm", **self._env} if tty else self._env
        child = self._add(streams)
        child.tree.run(self._rewriter.command(command), env, self._workdir, tty=tty)
        try:
            number = await asyncio.shield(child.start_error)
        except asyncio.CancelledError:
            child.tree.kill()
            raise
        if number:
            raise OSError(number, os.strerror(number))
        return child

    def open_terminal(self) -> tuple[int, int]:
        return os.openpty()

    def open_socket(self, family: socket.AddressFamily) -> socket.socket:
        return socket.socket(family)

    def locate(self, host: str, port: int) -> tuple[str, int]:
        """Find the pod's own server, since another process's may listen on every address."""
        pids = [pid for command in self._pod_commands for pid in linux.descendants(command.pid)]
        port = self._rewriter.own_port(port)
        for address in linux.listening_addresses(pids, port):
            return address, port
        raise ConnectionRefusedError

    def _add(self, streams: Sequence[int]) -> PlainCommand:
        command = PlainCommand(streams)
        for commands in self._commands, self._pod_commands:
            commands.add(command)
        command.gone.add_done_callback(lambda _: self._forget(command))
        return command

    def _forget(self, command: PlainCommand) -> None:
        self._commands.remove(command)
        self._pod_commands.remove(command)
