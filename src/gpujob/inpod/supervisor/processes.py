"""Starts processes, and ends all that descend from them, wherever they have moved to."""

from __future__ import annotations

import asyncio
import ctypes
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..launch import UID_VARIABLE
from . import terminal

LIBC = ctypes.CDLL(None)
FORWARDED = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_CHILD_SUBREAPER = 36
_RECHECK_SECONDS = 0.002
_LONGEST_RECHECK_SECONDS = 0.05
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


class Processes:
    """The supervisor's descendants. It adopts orphans, so no double fork escapes it."""

    def __init__(self) -> None:
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._exits: dict[int, asyncio.Future[int]] = {}
        # What `setup` left running belongs to the pod, and not to an attempt.
        self._older = {pid for pid, parent in _parents().items() if parent == os.getpid()}
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._allow_many_files()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(
        self, command: Sequence[str], env: Mapping[str, str], *, in_front: bool = False
    ) -> int:
        """Start a command in a new session. With `in_front`, it gets the container's terminal."""
        take = terminal.take if in_front and os.isatty(0) else None
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
        try:
            # Not posix_spawn, which cannot start a session in conda's Pythons.
            process = subprocess.Popen(
                command, env=env, start_new_session=True, close_fds=False, preexec_fn=take
            )
            process.returncode = 0  # So that it never reaps the child. `_reap` does.
            return process.pid
        finally:
            self._allow_many_files()

    def set_limits(self, limits: Sequence[tuple[int, Sequence[int]]]) -> None:
        """Start processes with these resource limits from now on."""
        for kind, (soft, hard) in limits:
            resource.setrlimit(kind, (soft, hard))
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._allow_many_files()

    def left_by_setup(self) -> list[str]:
        """Describe the processes that run already. Call it before starting any.

        A daemon becomes this process's child only where this is process 1. Elsewhere it is known
        by the pod's UID among its variables. A process of `kubectl exec` has no parent.
        """
        own = [e for e in _variables(os.getpid()) if e.startswith(f"{UID_VARIABLE}=".encode())]
        pids = (
            pid
            for pid, parent in _parents().items()
            if (pid in self._older and not _watches_idleness(pid))
            or (own and parent in (1, os.getppid() or 1) and own[0] in _variables(pid))
        )
        found = (_describe(pid) for pid in pids if pid not in (os.getpid(), os.getppid()))
        return [text for text in found if _is_alive(text)]

    def leave_running(self) -> list[str]:
        """Count the present descendants as older than any attempt, and describe them."""
        found = [text for text in map(_describe, self.descendants()) if _is_alive(text)]
        self._older |= {pid for pid, parent in _parents().items() if parent == os.getpid()}
        return found

    def exit_of(self, pid: int) -> asyncio.Future[int]:
        """A child's exit code. Ask before the next `await`, or it may be reaped unseen."""
        self._exits[pid] = asyncio.get_running_loop().create_future()
        return self._exits[pid]

    def forget(self, pid: int) -> None:
        self._exits.pop(pid, None)

    def descendants(self, but: Collection[int] = ()) -> list[int]:
        """The attempt's processes, parents first, less those in `but` but not their children."""
        children: dict[int, list[int]] = {}
        for pid, parent in _parents().items():
            if pid not in self._older:
                children.setdefault(parent, []).append(pid)
        found = children.pop(os.getpid(), [])
        for pid in found:
            found += children.pop(pid, [])
        return [pid for pid in found if pid not in but]

    async def kill_all(self, but: Collection[int], seconds: float | None = None) -> list[str]:
        """Kill until all are reaped, and so have closed their sockets and devices.

        A process in a driver or a network file system can survive SIGKILL. After `seconds`, this
        gives up and describes those that are left.
        """
        pause, began = _RECHECK_SECONDS, time.monotonic()
        while living := self.descendants(but):
            if (
                seconds is not None
                and pause > _RECHECK_SECONDS
                and time.monotonic() - began > seconds
            ):
                return list(filter(None, map(_describe, living)))
            for pid in living:
                send(pid, signal.SIGKILL)
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_RECHECK_SECONDS)
        return []

    def _allow_many_files(self) -> None:
        """Raise the limit on open files, since the hub has a connection from every pod."""
        most = self._file_limits[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._older.discard(ended[0])
                if (waiter := self._exits.pop(ended[0], None)) and not waiter.done():
                    waiter.set_result(exit_code(ended[1]))


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def exit_code(status: int) -> int:
    """A wait status as a container runtime gives it: 128 plus the number of a fatal signal."""
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


def oom_kills() -> int:
    """How many of the container's processes the kernel has killed for their memory."""
    for path in _OOM_COUNTERS:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def _is_alive(description: str) -> bool:
    return bool(description) and not description.endswith("state Z)")


def _watches_idleness(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"inpod/idle.sh\0")
    return False


def _variables(pid: int) -> list[bytes]:
    with suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return []


def _describe(pid: int) -> str:
    """A process in words, such as "pid 123 (python, state D)", or nothing if it has gone."""
    with suppress(OSError, IndexError):
        before, _, after = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        return f"pid {pid} ({before.partition('(')[2]}, state {after.split()[0]})"
    return ""


def _parents() -> dict[int, int]:
    parents = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdecimal():
            with suppress(OSError, IndexError):
                after_name = (entry / "stat").read_bytes().rpartition(b")")[2]
                parents[int(entry.name)] = int(after_name.split()[1])
    return parents
