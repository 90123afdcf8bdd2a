"""Starts each attempt's command: from the warm standby if it can, and otherwise cold."""

from __future__ import annotations

import asyncio
import errno
import json
import os
import re
import shlex
import signal
import socket
from contextlib import suppress
from pathlib import Path

from ..launch import Launch
from . import python_command, torchrun
from .hints import Hints
from .peers import log
from .pod_files import NeedsNewPod, PodFiles
from .processes import Processes, send
from .terminal import StreamModes

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")  # Of a variable that a shell can set.
_CANNOT_START = 128  # As a container's runtime says it.


class Standby:
    """The supervisor's end of `standby.py`."""

    def __init__(self, pid: int, channel: socket.socket, code_version: str) -> None:
        self.pid = pid
        self.code_version = code_version  # The latest that its imports are known to fit.
        self._channel = channel
        self._unread = b""

    async def ask(self, request: object) -> int | None:
        with suppress(OSError):
            line = json.dumps(request).encode() + b"\n"
            await asyncio.get_running_loop().sock_sendall(self._channel, line)
        return await self.answer()

    async def answer(self) -> int | None:
        """The standby's next number, or None if it has gone."""
        with suppress(OSError):
            while b"\n" not in self._unread:
                if not (more := await asyncio.get_running_loop().sock_recv(self._channel, 64)):
                    break
                self._unread += more
        line, ended, self._unread = self._unread.partition(b"\n")
        return int(line) if ended else None

    def close(self) -> None:
        self._channel.close()


class Launcher:
    def __init__(self, launch: Launch) -> None:
        self.processes = Processes()
        self.pid: int | None = None  # The command's, while it runs.
        self.launch = launch  # With the snapshot and the run of `setup` that the pod has now.
        self._preload = list(launch.preload)
        self._folder = Path.cwd()
        self._streams = StreamModes()
        self._files: PodFiles | None = None  # From the first attempt on, if there may be another.
        was_set_up = launch.setup or launch.follows_entrypoint
        self._left_by_setup = self.processes.left_by_setup() if was_set_up else []
        self._standby: Standby | None = None
        self._env: dict[str, str] = {}  # The attempt's, once its code is in place.
        self._ending = 0  # The signal that came before there was a command to take it.

    @property
    def standbys(self) -> list[int]:
        return [self._standby.pid] if self._standby else []

    async def warm(self, command: list[str], env: dict[str, str]) -> None:
        """Do all that can be done before the command runs, in a spare pod that has no rank yet."""
        await self._track_files(env)
        self._standby = self._standby or self._start_standby(command, env, is_spare=True)
        if self._standby and await self._standby.answer() is not None:
            await self._remember_files()
        elif self._standby:
            self._drop(self._standby)
            await self.clear()
            self._do_without_standby()

    async def run(self, command: list[str], env: dict[str, str]) -> int:
        """Run the command, and return its exit code. Processes that it left are still there."""
        self._env = env
        try:
            if self.launch.order_file:
                self._share_with_exec(env)
                await self._track_files(env)
                if failed := await self.outputs_step("start"):
                    return failed
            code = await self._run_warm(command, env)
            if code is None:
                code = 128 + self._ending if self._ending else await self._run_cold(command, env)
            return code
        finally:
            self.pid, self._ending = None, 0

    async def keep_outputs(self, code: int) -> int:
        """Copy to the claim what the command wrote to sent files, and return its exit code.

        A command whose files cannot be kept has not succeeded.
        """
        failed = await self.outputs_step("keep") if self._env else 0
        return code or failed

    async def outputs_step(self, step: str) -> int:
        """Take a step of `outputs.sh`, if the job keeps its working folder. 0 means success."""
        if not self.launch.own_code:
            return 0
        command = ["sh", str(Path(__file__).parents[1] / "outputs.sh"), step]
        code = await self._wait_for(
            command, (self._env or {**os.environ}) | self.launch.variables()
        )
        if 0 < code < 128:  # Otherwise a signal has ended it.
            log("gpujob: failed_step=outputs")
        return code

    async def step(self, command: list[str], env: dict[str, str]) -> int:
        """Run a program ahead of the command, unless the attempt has been signalled already."""
        return 128 + self._ending if self._ending else await self._wait_for(command, env)

    async def take_up(self, launch: Launch, folder: Path | None = None) -> None:
        """Start every later attempt from the files as they are now, which are this launch's."""
        self._folder = folder or self._folder
        os.chdir(self._folder)
        self.launch, self._preload = launch, list(launch.preload)
        Hints(self._hints).carry_over()
        await self._remember_files()

    def keep_daemons(self) -> None:
        """Treat what a later run of `setup` has left running like what the first one left."""
        self._left_by_setup += self.processes.leave_running()

    def forget_files(self) -> None:
        """Put no file back until the next command has begun, since `setup` is changing them."""
        self._files = None

    async def end_standby(self) -> None:
        if self._standby:
            self._drop(self._standby)
            await self.clear()

    async def _wait_for(self, command: list[str], env: dict[str, str]) -> int:
        self.pid = self.processes.start(command, env)
        code, self.pid = await self.processes.exit_of(self.pid), None
        return code

    async def _run_cold(self, command: list[str], env: dict[str, str]) -> int:
        try:
            self.pid = self.processes.start(command, env, in_front=True)
        except OSError as error:
            # After `code` or `setup`, a pod with no supervisor has its command started by a shell.
            if error.errno == errno.ENOEXEC and self.launch.scratch:
                return await self._run_cold(["sh", "-c", 'exec "$@"', "sh", *command], env)
            log(f'exec: "{command[0]}": {error.strerror}')
            as_a_shell = 127 if error.errno == errno.ENOENT else 126
            return as_a_shell if self.launch.scratch else _CANNOT_START
        return await self.processes.exit_of(self.pid)

    def signal(self, number: int) -> None:
        """Signal the command alone, as a kubelet would. Call it only before `run` has returned."""
        if self.pid:
            send(self.pid, number)
        else:  # The command has not begun, so it has no handler yet.
            self._ending = number
            for pid in self.standbys:
                send(pid, signal.SIGKILL)

    async def clear(self, seconds: float | None = None) -> list[str]:
        """End every process but the standby, and describe those that outlive `seconds`."""
        survivors = await self.processes.kill_all(self.standbys, seconds)
        self._streams.restore()
        return survivors

    def renew(self) -> bool:
        """Put the pod's files back for the next attempt. If not, the pod has to be replaced."""
        self._env, self._ending = {}, 0
        with suppress(OSError):
            Path(self.launch.termination_log).write_bytes(b"")
        try:
            if self._left_by_setup:  # Its memory and its files would carry over.
                raise NeedsNewPod(f"setup left {self._left_by_setup[0]} running")
            if self._files:
                self._files.restore()
                os.chdir(self._folder)  # It may have been made anew.
        except (NeedsNewPod, OSError) as reason:
            log(f"gpujob: this pod cannot restart in place: {reason}")
            return False
        return True

    def _share_with_exec(self, env: dict[str, str]) -> None:
        """Write this attempt's variables down for each bootstrap's `--as-rank`."""
        # With the hook, a Python that a user starts by hand would be taken for a rank.
        path = env.get("PYTHONPATH", "").removeprefix(self.launch.hook).removeprefix(":")
        env = {k: v for k, v in (env | {"PYTHONPATH": path}).items() if v or k != "PYTHONPATH"}
        exports = [f"export {k}={shlex.quote(v)}" for k, v in env.items() if _NAME.fullmatch(k)]
        files = {
            "environment": "\0".join(map("=".join, env.items())),
            "environment.sh": "\n".join(exports),
        }
        for name, text in files.items() if self.launch.state else ():
            with suppress(OSError):
                draft = Path(self.launch.state, "draft")
                draft.touch(0o600)
                draft.write_bytes(os.fsencode(text))
                draft.replace(draft.with_name(name))

    async def _track_files(self, env: dict[str, str]) -> None:
        if self._files is None:
            self._files = PodFiles(self.launch, env)
            await self._remember_files()

    async def _remember_files(self) -> None:
        if self._files:
            await asyncio.to_thread(self._files.remember)

    async def _run_warm(self, command: list[str], env: dict[str, str]) -> int | None:
        """Run the command as a fork of the standby, or return None if none can serve it."""
        request = {"command": command, "env": env, "folder": str(Path.cwd())}
        while not self._ending:
            is_fresh = self._standby is None
            standby = self._standby = self._standby or self._start_standby(command, env)
            if standby is None:
                break
            if is_fresh and await standby.answer() is not None:
                await self._remember_files()  # With any that its imports made, and may need.
            version = self._code_version()
            changed = self._code_folders if standby.code_version != version else []
            if pid := await standby.ask(request | {"new_code_in": changed}):
                standby.code_version = version
                return await self._follow(standby, pid)
            self._drop(standby)  # It has died, or what it imported no longer fits.
            await self.clear()
            if is_fresh and not self._ending:
                self._do_without_standby()
        return None

    @property
    def _hints(self) -> Path:
        return Path(self.launch.state, "hints")

    @property
    def _code_folders(self) -> list[str]:
        return [*filter(None, [self.launch.code, self.launch.own_code, self.launch.shared_folder])]

    def _code_version(self) -> str:
        """Which code an import gets now. A spare may be ahead of the shared folder."""
        shared = ""
        with suppress(OSError):  # The file is missing while the folder changes.
            shared = (
                Path(self.launch.outputs, "version").read_text() if self.launch.own_code else ""
            )
        return f"{self.launch.snapshot} {shared}"

    def _do_without_standby(self) -> None:
        """Start cold from now on, and remove what the failed import made, as far as possible."""
        self._preload = []
        with suppress(NeedsNewPod):
            if self._files:
                self._files.restore()

    async def _follow(self, standby: Standby, pid: int) -> int:
        """Wait for the fork's exit code, which the standby reports unless it dies first."""
        self.pid = pid
        if self._ending:
            send(pid, self._ending)
        as_an_orphan = self.processes.exit_of(pid)
        if (code := await standby.answer()) is not None:
            self.processes.forget(pid)
            return code
        self._drop(standby)
        # Either the command is now our own child, or the standby took its exit code along.
        while not as_an_orphan.done() and pid in self.processes.descendants():
            await asyncio.wait([as_an_orphan], timeout=1)
        return as_an_orphan.result() if as_an_orphan.done() else 128 + signal.SIGKILL

    def _drop(self, standby: Standby) -> None:
        standby.close()
        self._standby = None

    def _start_standby(
        self, command: list[str], env: dict[str, str], *, is_spare: bool = False
    ) -> Standby | None:
        parsed = python_command.parse(command) if self._preload else None
        if parsed is None:
            return None
        folder, hints = Path(__file__).parents[1], str(self._hints)
        version = self._code_version()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        # An expression, so that it leaves no name in `__main__`, which the script will get.
        program = (
            f"__import__('sys').path.append({str(folder.parent)!r});"
            f"__import__('{folder.name}.supervisor.standby').supervisor.standby"
            f".main({theirs.fileno()},{self._preload!r},{hints!r},{is_spare})"
        )
        env = torchrun.as_its_workers_start(parsed, env, Hints(self._hints))
        with theirs:
            theirs.set_inheritable(True)
            try:
                pid = self.processes.start([*parsed.interpreter, "-c", program, *command], env)
            except OSError:
                ours.close()
                return None
        return Standby(pid, ours, version)
