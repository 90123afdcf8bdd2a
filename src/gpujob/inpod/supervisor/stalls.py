"""Keeps track of when the pod's ranks last advanced, and tells the controller when it asks.

The controller asks, through a file, only when the job has logged nothing for `stallTimeout`. The
answer is a line in the log. If the ranks have been idle for as long, their stacks come before it.
"""

from __future__ import annotations

import asyncio
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..launch import Launch
from . import orders, protocol, ranks
from .peers import log
from .ranks import Field, Process

_CHECKS_IN_A_TIMEOUT = 8
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_REPLY_SECONDS = 0.5
_POLL_SECONDS = 0.02
_MEANINGFUL_BYTES = 2**20  # Less can be a monitor's doing, which goes on in a hang.


class StallWatch:
    def __init__(self, launch: Launch) -> None:
        self.is_stalled = False
        """Whether the last answer said so, and nothing has advanced since."""
        self._timeout = launch.stall_seconds
        self._advanced = time.monotonic()
        self._signs = _Signs()
        self._request: Any = None
        self._is_asked = asyncio.Event()
        if launch.stacks_request:
            orders.watch(Path(launch.stacks_request), self._on_request)
            self._watching = asyncio.ensure_future(self._watch())

    def forget(self) -> None:
        """Clear any stall, since the command has ended."""
        self.is_stalled = False

    def _on_request(self, request: Any) -> None:
        if request != self._request and isinstance(request, dict) and "timeout" in request:
            if not self._timeout:  # The job has only now got one, so nothing was watched.
                self._advanced = time.monotonic()
            self._request, self._timeout = request, request["timeout"]
            self._is_asked.set()

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            pause = min(max(self._timeout / _CHECKS_IN_A_TIMEOUT, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_asked.wait(), pause if self._timeout else None)
            is_asked = self._is_asked.is_set()
            self._is_asked.clear()
            # A signal interrupts system calls, so none is sent until there is cause to wonder.
            may_ask = is_asked or time.monotonic() - self._advanced >= self._timeout / 4
            has_advanced = await loop.run_in_executor(None, self._signs.have_changed, may_ask)
            if has_advanced:
                self._advanced = time.monotonic()
            # A policy may be sitting the stall out, and must hear when that is over.
            if is_asked or (has_advanced and self.is_stalled):
                idle = round(time.monotonic() - self._advanced, 1)
                self.is_stalled = idle >= self._timeout
                await loop.run_in_executor(None, self._answer, idle)

    def _answer(self, idle: float) -> None:
        found = ranks.stacks(ranks.find(os.getpid())) if self.is_stalled else []
        lines = [""] if found else []  # A progress bar may have left its line unfinished.
        for digest in dict.fromkeys(stack["digest"] for stack in found):
            alike = [stack for stack in found if stack["digest"] == digest]
            numbers = ", ".join(str(stack["rank"]) for stack in alike if stack["rank"] is not None)
            heading = f"Stack{numbers and ' of rank '}{numbers}, innermost last:"
            frames = ("  {file}:{line} in {function}".format(**f) for f in alike[0]["frames"])
            lines += (protocol.PREFIX + line for line in (heading, *frames))
        brief = [{k: v for k, v in stack.items() if k != "frames"} for stack in found]
        log("\n".join([*lines, protocol.stacks_line(self._request, brief, idle)]))


class _Signs:
    """What the processes under the supervisor showed of their progress at the last check."""

    def __init__(self) -> None:
        self._steps: dict[int, int] = {}
        self._offsets: dict[tuple[int, int], int] = {}
        self._advances: dict[int, str] = {}
        self._checks = 0

    def have_changed(self, may_ask: bool) -> bool:
        """Look at the ranks or, where no process is surely one, at every process.

        Steps and files are read from outside. Only if they show nothing is a process interrupted
        and asked, which `hook/gpujob_progress.py` answers.
        """
        every = [each for top in ranks.tree(os.getpid()) for each in (top, *top.descendants)]
        if any(process.is_at_breakpoint for process in every):
            return True  # One pod's word is enough, so the peers that wait for it are no stall.
        watched = [process for process in every if process.trains] or every
        steps, self._steps = self._steps, {each.pid: each.steps for each in watched if each.steps}
        has_stepped = not self._steps.items() <= steps.items()
        return self._have_files_moved(watched) or has_stepped or (may_ask and self._say_so(watched))

    def _have_files_moved(self, processes: list[Process]) -> bool:
        """Whether one writes a log file of its own, or much was read or written, as in a save."""
        found = [entry for process in processes for entry in _files(process)]
        earlier, self._offsets = self._offsets, {key: offset for key, offset, _ in found}
        moved = {key: abs(offset - earlier.get(key, 0)) for key, offset, _ in found}
        has_logged = any(moved[key] for key, _, is_output in found if is_output)
        return has_logged or sum(moved.values()) >= _MEANINGFUL_BYTES

    def _say_so(self, processes: list[Process]) -> bool:
        """Whether a hook says that it has advanced. One inside C answers later, or never."""
        self._checks += 1
        asked = [process for process in processes if process.has_hook and process.mailbox]
        for process in asked:
            process.ask(Field.CHECK, str(self._checks))
        deadline = time.monotonic() + _REPLY_SECONDS
        while True:
            answers = {each.pid: each.read(Field.CHECKED).partition(" ") for each in asked}
            is_whole = all(check == str(self._checks) for check, _, _ in answers.values())
            if is_whole or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        earlier, self._advances = self._advances, {pid: a[2] for pid, a in answers.items() if a[2]}
        return not self._advances.items() <= earlier.items()


def _files(process: Process) -> Iterator[tuple[tuple[int, int], int, bool]]:
    """Each regular file that it has open: which, its offset, and whether it is standard output."""
    for link, _ in ranks.open_files(process.pid):
        with suppress(OSError, ValueError, IndexError):
            found = link.stat()
            is_pods_log = any(os.path.samestat(found, os.fstat(ours)) for ours in (1, 2))
            if stat.S_ISREG(found.st_mode) and not is_pods_log:
                offset = Path(f"/proc/{process.pid}/fdinfo/{link.name}").read_text().split()[1]
                yield (found.st_dev, found.st_ino), int(offset), link.name in ("1", "2")
