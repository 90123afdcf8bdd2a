"""What a supervisor does for the ranks under it: `spec.stop`, and their stacks after a stall."""

from __future__ import annotations

import asyncio
import os
import signal
from pathlib import Path

from ..launch import Launch
from . import orders, protocol, ranks
from .launcher import Launcher
from .peers import log
from .processes import send

_POLL_SECONDS = 0.05
_LAUNCHER_PATIENCE_SECONDS = 5


class Duties:
    def __init__(self, launcher: Launcher, launch: Launch) -> None:
        self._launcher = launcher
        self._signal = signal.Signals[launch.stop_signal] if launch.stop_signal else None
        self._stopping: asyncio.Future[None] | None = None
        self._request: object = None
        if launch.stacks_request:
            orders.watch(Path(launch.stacks_request), self._on_request)

    def stop(self, running: asyncio.Future[int]) -> asyncio.Future[None]:
        """Ask the command to end. The ranks get their signal once, whoever else asks."""
        self._stopping = self._stopping or asyncio.ensure_future(self._stop(running))
        return self._stopping

    async def outcome(self, code: int) -> int:
        """Of a command that has ended. Ranks that are still saving get to finish."""
        stopping, self._stopping = self._stopping, None
        if not (stopping and self._signal):
            return code
        await asyncio.wait([stopping])
        # It has only obeyed. Kueue, too, would take a pod that exits 0 for one that is done.
        return code or 128 + signal.SIGTERM

    async def _stop(self, running: asyncio.Future[int]) -> None:
        """Past the launcher, which would drop some signals and cut the time to save short."""
        number = self._signal or signal.SIGTERM
        if self._signal and (pids := [rank.pid for rank in ranks.find(os.getpid())]):
            for pid in pids:
                send(pid, number)
            while any(map(ranks.is_alive, pids)):  # noqa: ASYNC110  # They are not our children.
                await asyncio.sleep(_POLL_SECONDS)
            # torchrun answers SIGTERM with a traceback, and is about to end anyway.
            await asyncio.wait([running], timeout=_LAUNCHER_PATIENCE_SECONDS)
            number = signal.SIGTERM
        if not running.done():
            self._launcher.signal(number)

    def _on_request(self, request: object) -> None:
        if request != self._request:
            self._request = request
            asyncio.get_running_loop().run_in_executor(None, _report, request)


def _report(request: object) -> None:
    """The stacks for people, and then one line for the controller."""
    if not (found := ranks.stacks(os.getpid())):
        return log(protocol.stacks_line(request, []))
    lines = [""]  # A progress bar may have left its line unfinished.
    for digest in dict.fromkeys(stack["digest"] for stack in found):
        alike = [stack for stack in found if stack["digest"] == digest]
        numbers = ", ".join(str(stack["rank"]) for stack in alike if stack["rank"] is not None)
        lines.append(f"{protocol.PREFIX}Stack{numbers and ' of rank '}{numbers}, innermost last:")
        lines += (
            protocol.PREFIX + "  {file}:{line} in {function}".format(**frame)
            for frame in alike[0]["frames"]
        )
    brief = [{k: v for k, v in stack.items() if k != "frames"} for stack in found]
    return log("\n".join([*lines, protocol.stacks_line(request, brief)]))
