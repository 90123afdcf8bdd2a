"""Fencing: a pod's ranks run only while it holds a lease, and are paused when that runs out.

The hub sends every pod a heartbeat, and each answers it. All leases, the hub's own included, end
`peerTimeout` after the oldest of those answers. So a supervisor that has gone longer than that
without an answer from a pod, or without answering the hub, knows that the other side is paused.
"""

from __future__ import annotations

import asyncio
import math
import signal
import time
from collections.abc import Callable

from .launcher import Launcher
from .peers import log
from .processes import send

_RESCAN_SECONDS = 0.2


class Lease:
    """Pauses the pod's ranks when its lease runs out, and resumes them when it is renewed.

    A pod starts with a lease that has no end, and keeps it until it first reaches a hub.
    """

    def __init__(self, launcher: Launcher, changed: Callable[[], None]) -> None:
        self.has_lapsed = False
        self._launcher = launcher
        self._changed = changed
        self._timer: asyncio.TimerHandle | None = None
        self._paused: dict[int, None] = {}  # Process ids, parents first.

    def run_until(self, end: float) -> None:
        """Set the lease's end, as a `time.monotonic`. The ranks go on if that is still to come."""
        if self._timer:
            self._timer.cancel()
        if end <= time.monotonic():
            self._pause()
            return
        if end < math.inf:
            self._timer = asyncio.get_running_loop().call_at(end, self._pause)
        if self.has_lapsed:
            self._resume()

    def kill_paused(self) -> None:
        """Kill children first, since the kernel may wake a stopped process whose parent dies."""
        while self._paused:
            send(self._paused.popitem()[0], signal.SIGKILL)

    def _pause(self) -> None:
        """Stop every process of the command, and look again for any that was just being started.

        The standby runs none of the user's code, and has to stay awake to reap its forks.
        """
        found = self._launcher.processes.descendants(self._launcher.standbys)
        if found and not self.has_lapsed:
            log("gpujob: paused, since a pod of this job is out of reach")
        for pid in found:
            send(pid, signal.SIGSTOP)
        self.has_lapsed, self._paused = True, dict.fromkeys(found)
        self._timer = asyncio.get_running_loop().call_later(_RESCAN_SECONDS, self._pause)

    def _resume(self) -> None:
        if self._paused:
            log("gpujob: going on, since that pod is back or has been given up")
        while self._paused:
            send(self._paused.popitem()[0], signal.SIGCONT)
        self.has_lapsed = False
        self._changed()
