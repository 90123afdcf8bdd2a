"""Carries out `spec.stop`: finds the processes that can save, signals them and waits for them.

The signal goes past launchers and wrappers, which would drop it, die of it or cut the time short.
"""

from __future__ import annotations

import asyncio
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from ..launch import Launch
from . import ranks
from .launcher import Launcher
from .processes import send
from .ranks import Field, Process
from .stalls import StallWatch

_POLL_SECONDS = 0.05
_WRAPPER_PATIENCE_SECONDS = 5
# How long a process may take to reach a point for its signal. Ranks that step get half the grace.
_WITHOUT_STEPS_SECONDS = 10
_WITHOUT_PEERS_SECONDS = 5
_WITHOUT_EITHER_SECONDS = 0.2  # Only for its hook to guard against a second signal.
_WAITS_FOR_A_CHILD = re.compile("do_wait|pipe_read")


class Stopper:
    def __init__(self, launcher: Launcher, launch: Launch, stalls: StallWatch) -> None:
        self._launcher, self._stalls = launcher, stalls
        self._signal = signal.Signals[launch.stop_signal] if launch.stop_signal else None
        self._grace = launch.stop_grace_seconds
        self._stopping: asyncio.Future[None] | None = None

    def stop(self, running: asyncio.Future[int]) -> asyncio.Future[None]:
        """Ask the command to end. The ranks get their signal once, however often this is called."""
        self._stopping = self._stopping or asyncio.ensure_future(self._stop(running))
        return self._stopping

    async def outcome(self, code: int) -> int:
        """The exit code to report for a command that has ended, once its ranks have saved.

        An exit 0 after the stop signal becomes 143, or we and Kueue would take the job for done.
        """
        self._stalls.forget()
        stopping, self._stopping = self._stopping, None
        if not (stopping and self._signal):
            return code
        await asyncio.wait([stopping])
        return code or 128 + signal.SIGTERM

    async def _stop(self, running: asyncio.Future[int]) -> None:
        """Signal from the inside out: first the trainers, and then the wrappers that are left."""
        last: int = self._signal or signal.SIGTERM
        # What a wrapper starts from now on, such as its next trial, has nothing to save.
        left = set(self._launcher.processes.descendants())
        while self._signal and (chosen := await self._choose(self._signal, left, running)):
            for process in chosen:
                workers = (each.pid for each in process.descendants if _is_worker(each, process))
                left -= {process.pid, *workers}
            await asyncio.gather(*(self._see_out(process, self._signal) for process in chosen))
            # torchrun answers a signal with a traceback, and is about to end anyway.
            await asyncio.wait([running], timeout=_WRAPPER_PATIENCE_SECONDS)
            last = signal.SIGTERM
        if not running.done():
            self._launcher.signal(last)

    async def _choose(
        self, number: int, left: set[int], running: asyncio.Future[int]
    ) -> list[Process]:
        """The processes among `left` whose turn it is."""
        loop = asyncio.get_running_loop()
        top = await loop.run_in_executor(None, ranks.tree, os.getpid())
        found = await loop.run_in_executor(None, _receivers, top, number)
        found = [process for process in found if process.pid in left]
        if (hooked := [process for process in found if process.has_hook]) or running.done():
            return hooked
        return found or [rank for rank in ranks.ranks_among(top) if rank.pid in left]

    async def _see_out(self, process: Process, number: int) -> None:
        """Have the process get the signal, and wait for its end."""
        if process.mailbox and _catches(process, number) and not self._stalls.is_stalled:
            await self._offer(process, number)
        if not process.read(Field.SIGNALLED):
            send(process.pid, number)
        while ranks.is_alive(process.pid):  # noqa: ASYNC110  # It is not our child.
            await asyncio.sleep(_POLL_SECONDS)

    async def _offer(self, process: Process, number: int) -> None:
        """Let the process take the signal at a point that all ranks agree on, up to a deadline.

        `hook/gpujob_stop.py` does that. The end of a step is the best point, so a process that
        makes steps looks for a collective only once half of its time is up.
        """
        patience = self._grace / 2
        if not process.has_joined:
            most = _WITHOUT_PEERS_SECONDS if process.steps else _WITHOUT_EITHER_SECONDS
            patience = min(patience, most)
        elif not process.steps:
            patience = min(patience, _WITHOUT_STEPS_SECONDS)
        deadline = time.monotonic() + patience
        stages = [("step", deadline - patience / 2)] if process.steps else []
        for kinds, end in [*stages, ("step collective", deadline)]:
            process.ask(Field.STOP, f"{number:d} {deadline:.3f} {kinds}")
            while time.monotonic() < end + _POLL_SECONDS:
                if process.read(Field.SIGNALLED) or not ranks.is_alive(process.pid):
                    return
                await asyncio.sleep(_POLL_SECONDS)


def _receivers(processes: list[Process], number: int) -> list[Process]:
    """The ranks that train and, where there are none, the innermost programs with a handler."""
    found = []
    for process in processes:
        inner = _receivers(process.children, number)
        if process.trains:
            found += [process, *(each for each in inner if each.trains)]
        elif not _catches(process, number) or _launches(process) or (inner and _waits(process)):
            found += inner
        else:
            # It may be a wrapper or a trainer with helpers. Either way, its workers do not save.
            programs = (each for each in inner if each.has_hook and not _is_worker(each, process))
            found += [process, *programs]
    return found


def _catches(process: Process, number: int) -> bool:
    """Whether it has a handler. The warm standby's, which are Python's own, do not count."""
    if process.mailbox and not process.has_hook:
        return False
    caught = re.search(r"^SigCgt:\s*(\w+)", _proc(process, "status"), re.MULTILINE)
    return bool(caught and int(caught[1], 16) >> (number - 1) & 1)


def _launches(process: Process) -> bool:
    """Whether ranks run under it."""
    return any(
        each.trains or (process.has_hook and each.has_hook and each.place != process.place)
        for each in process.descendants
    )


def _waits(process: Process) -> bool:
    """Whether it is waiting for a child to end or to write."""
    if _WAITS_FOR_A_CHILD.search(_proc(process, "wchan")):
        return True
    frames = ranks.stacks([process])[0]["frames"] if process.has_hook else []
    return any(frame["file"].endswith("/subprocess.py") for frame in frames)


def _is_worker(process: Process, parent: Process) -> bool:
    """Whether it is a fork of the parent, with the parent's handler, or multiprocessing's."""
    words = _proc(process, "cmdline")
    return words == _proc(parent, "cmdline") or "from multiprocessing." in words


def _proc(process: Process, name: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/{name}").read_text(errors="replace")
    return ""
