"""One run of a container's command, in a sandbox."""

import asyncio
import contextlib
import errno
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import termios
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from gpujob.local import linux
from gpujob.local.node.console import Console
from gpujob.local.node.logs import Log
from gpujob.local.node.runtime import (
    KILLED,
    Child,
    ContainerProcess,
    RunSpec,
    StartError,
    cannot_exec,
)
from gpujob.local.node.sandbox.namespaces import Namespaces
from gpujob.local.node.sandbox.system_files import CONTAINER_ID
from gpujob.local.sandbox import Sandbox

T = TypeVar("T")

# What root needs to use files as it does outside. For another user, they change nothing.
_CAPABILITIES = {"CAP_DAC_OVERRIDE": 1, "CAP_FOWNER": 3}


class SandboxedProcess(ContainerProcess):
    def __init__(
        self,
        bwrap: Path,
        options: Sequence[str | Path],
        namespaces: Namespaces,
        run_spec: RunSpec,
        log: Log,
    ) -> None:
        self._run_spec = run_spec
        self._namespaces = namespaces
        self._log = log
        self._command: linux.ProcessHandle | None = None
        self._ended = False
        self.console = console = Console(run_spec.container)
        try:
            self._sandbox = namespaces.run(lambda: _start(bwrap, options, run_spec, console))
        except (OSError, ValueError) as error:
            console.close()
            raise StartError(str(error)) from error
        finally:
            console.close_streams()
        self._monitor = linux.ProcessHandle(self._sandbox.monitor.pid)
        self._recording = asyncio.create_task(console.record(log))

    async def started(self) -> bool:
        """Wait until the command has taken over from bubblewrap, or the run is over."""
        while not self._monitor.wait(0):
            self._command = _command_under(self._sandbox.init.pid)
            if self._command:
                return True
            await asyncio.sleep(0.005)
        return False

    async def wait(self) -> int:
        await self._monitor.ended()
        self._sandbox.kill()  # What the command left running.
        await self._sandbox.init.ended()
        self._ended = True
        code = self._sandbox.close()
        self._monitor.close()
        if self._command:
            self._command.close()
        await self._recording
        if code is None and self._sandbox.monitor.returncode == 1:
            raise StartError(self._explain(self._log.last_lines().strip()))
        return KILLED if code is None else code

    def terminate(self) -> None:
        if self._command and not self._ended:
            self._command.send(signal.SIGTERM)

    def kill(self) -> None:
        if not self._ended:
            self._sandbox.kill()

    async def spawn(
        self, command: Sequence[str], streams: Sequence[int], *, tty: bool = False
    ) -> Child:
        env = {"TERM": "xterm", **self._run_spec.env} if tty else self._run_spec.env

        def enter_the_rest() -> None:
            # Only a process with a single thread may enter these, so the child does.
            linux.setns(mounts)
            linux.setns(users)
            linux.keep_only(_CAPABILITIES.values())
            os.chdir(self._run_spec.workdir)
            if tty:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        def start() -> subprocess.Popen[bytes]:
            linux.setns(processes)
            return subprocess.Popen(
                command,
                env=env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=True,
                preexec_fn=enter_the_rest,
            )

        with (
            self._namespace("pid") as processes,
            self._namespace("mnt") as mounts,
            self._namespace("user") as users,
        ):
            return _Child(self._inside(start))

    def open_terminal(self) -> tuple[int, int]:
        def open_inside() -> tuple[int, int]:
            linux.unshare(linux.CLONE_FS)  # Or the thread could not change its root alone.
            linux.setns(mounts)
            return os.openpty()

        with self._namespace("mnt") as mounts:
            return self._inside(open_inside)

    def open_socket(self, family: socket.AddressFamily) -> socket.socket:
        return self._inside(lambda: socket.socket(family))

    def locate(self, host: str, port: int) -> tuple[str, int]:
        return host, port

    def _inside(self, action: Callable[[], T]) -> T:
        if self._ended:  # The pod's namespaces may be closed, which would leave us in the host's.
            raise ProcessLookupError(errno.ESRCH, "the container has ended")
        return self._namespaces.run(action)

    @contextlib.contextmanager
    def _namespace(self, kind: str) -> Iterator[int]:
        with Path(f"/proc/{self._sandbox.init.pid}/ns/{kind}").open("rb") as file:
            yield file.fileno()

    def _explain(self, complaint: str) -> str:
        program = self._run_spec.command[0]
        cause = complaint.removeprefix(f"bwrap: execvp {program}: ")
        if cause == complaint:
            return complaint
        return cannot_exec(program, cause)


class _Child(Child):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        # Whatever the caller does, since the container cannot end until this child is reaped.
        self._reaping = asyncio.create_task(self._reap(linux.ProcessHandle(process.pid)))

    async def wait(self) -> int:
        code = await asyncio.shield(self._reaping)
        return code if code >= 0 else 128 - code

    def kill(self) -> None:
        if self._process.returncode is None:  # Not yet reaped, so the number is still its own.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def _reap(self, handle: linux.ProcessHandle) -> int:
        with contextlib.closing(handle):
            await handle.ended()
        return self._process.wait()


def _command_under(init: int) -> linux.ProcessHandle | None:
    with contextlib.suppress(OSError, IndexError):
        child = int(Path(f"/proc/{init}/task/{init}/children").read_text().split()[0])
        if Path(f"/proc/{child}/comm").read_bytes() != b"bwrap\n":
            return linux.ProcessHandle(child)
    return None


def _start(
    bwrap: Path, options: Sequence[str | Path], run_spec: RunSpec, console: Console
) -> Sandbox:
    stdin, stdout, stderr = console.streams
    command = run_spec.command
    if console.tty:  # bubblewrap cannot make it the session's controlling terminal.
        command = [shutil.which("setsid") or "setsid", "--ctty", "--wait", *command]
        options = ["--setenv", "TERM", "xterm", *options]
    # In a session of its own, the command's `kill 0` cannot hit the process that reports its end.
    return Sandbox(
        bwrap,
        [
            "--new-session",
            *("--cap-drop", "ALL"),
            *(word for name in _CAPABILITIES for word in ("--cap-add", name)),
            *options,
            *("--chdir", run_spec.workdir),
        ],
        command,
        run_as=CONTAINER_ID,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env={},
    )
