"""Gives a rank its stop signal at the same point of training as every other rank.

Pods hear of a stop at different moments. Ranks that then acted at different steps would wait for
each other for ever, one in its save and one in the next step's collective. So the supervisor only
asks for the signal, and the ranks agree through their process group's store on a *point*: the end
of an optimizer step or, where no steps come, the start of a collective of all ranks. Each rank
sends itself the signal there. If that has not happened by the deadline, the supervisor sends it.
"""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

STEP, COLLECTIVE = "step", "collective"
_C10D = "torch.distributed.distributed_c10d"
_COLLECTIVE_NAME = re.compile(r"all_(gather|reduce|to_all)\w*|barrier|broadcast|reduce\w*")
_LONGEST_TIMER_SECONDS = 5  # Trainer's takes 3. A long one is rather a watchdog that kills.


class Agreement:
    """Picks one of a series of numbered points, the same in every rank, and never waits for that.

    A rank that waited could block a peer that is already in the next collective. So each rank
    offers the first point that it has yet to pass, and goes on. The first rank to reach a point
    decides for all whether it is the one: yes, if all have made offers and none is for a later one.
    """

    def __init__(self, store: Any, ranks: int, name: str) -> None:
        self._store, self._ranks, self._name = store, ranks, name

    def offer(self, point: int) -> None:
        key = f"{self._name}/earliest"
        earliest = self._store.compare_set(key, "", str(point))
        while int(earliest) < point:
            earliest = self._store.compare_set(key, earliest.decode(), str(point))
        self._store.add(f"{self._name}/offers", 1)

    def is_at(self, point: int) -> bool:
        """Whether the ranks agree on this point. Call it at every point after the offer."""
        have_all_offered = self._store.add(f"{self._name}/offers", 0) >= self._ranks
        is_fit = have_all_offered and int(self._store.get(f"{self._name}/earliest")) <= point
        verdict = self._store.compare_set(f"{self._name}/{point}", "", "yes" if is_fit else "no")
        return bool(verdict == b"yes")


class PlannedStop:
    """One process's part in a planned stop."""

    def __init__(self, number: int, deadline: float, on_signalled: Callable[[], None]) -> None:
        self._number, self._deadline, self._on_signalled = number, deadline, on_signalled
        self._is_signalled = False
        self._agreements: dict[str, Agreement | None] = {}  # None for a process with no peers.
        self._handler: Any = None
        self._guard: Any = None
        self._guard_handler()

    def offer(self, kind: str, steps: int) -> None:
        """Begin to look for a point of this kind."""
        if kind in self._agreements or not self._is_waiting():
            return
        name = f"gpujob-stop/{os.environ.get('GPUJOB_ATTEMPT')}/{kind}"
        try:
            c10d = sys.modules[_C10D]
            agreement = Agreement(c10d._get_default_store(), c10d.get_world_size(), name)
            agreement.offer(1 + (steps if kind == STEP else _collectives_so_far()))
        except (KeyError, RuntimeError, ValueError):  # It has no group, or its store has gone.
            self._agreements[kind] = None
            return
        self._agreements[kind] = agreement
        if kind == COLLECTIVE:
            sys.setprofile(self._on_call)  # So collectives cost nothing more until a stop.

    def after_step(self, steps: int) -> None:
        if STEP in self._agreements and threading.current_thread() is threading.main_thread():
            self._reach(STEP, steps)

    def restore_handler(self) -> None:
        """Put the script's own handler back in a fork, whose signals are its own affair."""
        if self._guard and signal.getsignal(self._number) is self._guard:
            signal.signal(self._number, self._handler)

    def _on_call(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or frame.f_globals.get("__name__") != _C10D:
            return
        if _COLLECTIVE_NAME.fullmatch(frame.f_code.co_name):
            group = frame.f_locals.get("group")
            if group is None or group is frame.f_globals["GroupMember"].WORLD:
                self._reach(COLLECTIVE, None)

    def _is_waiting(self) -> bool:
        return not self._is_signalled and time.monotonic() < self._deadline

    def _reach(self, kind: str, point: int | None) -> None:
        if self._is_waiting() and not self._is_agreed(kind, point):
            return
        if self._agreements.get(COLLECTIVE):
            sys.setprofile(None)
        if self._is_waiting():
            self._signal()

    def _is_agreed(self, kind: str, point: int | None) -> bool:
        agreement = self._agreements[kind]
        try:
            return not agreement or agreement.is_at(point or _collectives_so_far())
        except (RuntimeError, ValueError):  # The store has gone with a rank that got here first.
            return True

    def _signal(self) -> None:
        """Run the handler here, and wait out any short timer that it starts.

        Trainer's handler sets its flag from a timer, which would find each rank somewhere else.
        """
        self._guard_handler()
        self._is_signalled = True
        self._on_signalled()
        before = set(threading.enumerate())
        signal.raise_signal(self._number)
        for thread in set(threading.enumerate()) - before:
            if isinstance(thread, threading.Timer) and thread.interval <= _LONGEST_TIMER_SECONDS:
                thread.join(thread.interval + _LONGEST_TIMER_SECONDS)

    def _guard_handler(self) -> None:
        """Let the program's handler run once, and not before its time.

        Lightning's launcher passes the signal on to ranks that get it anyway, and torchrun sends
        SIGTERM to the ranks that are still saving when another has failed.
        """
        handler, has_run = signal.getsignal(self._number), False
        if handler is self._guard or not callable(handler):
            return

        def guard(number: int, frame: FrameType | None) -> None:
            nonlocal has_run
            if not has_run and not self._is_waiting():
                has_run = True
                handler(number, frame)

        self._handler, self._guard = handler, guard
        signal.signal(self._number, guard)


def _collectives_so_far() -> int:
    """How many collectives the default group has run, with those that DDP issues from C++."""
    return int(sys.modules[_C10D]._get_default_group()._get_sequence_number_for_group())
