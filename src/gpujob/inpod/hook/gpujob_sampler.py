"""Samples where the main thread is, for `gpujob profile`. The hook loads this only when asked.

A thread reads the frames while it holds the GIL. A signal would be simpler, but may arrive while
the interpreter is changing a frame, and among thousands of samples one would crash the rank.
"""
# ruff: noqa: PTH123

from __future__ import annotations

import json
import linecache
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import CodeType

WINDOWS = 5
_SECONDS_BETWEEN_SAMPLES = 0.01
_MOST_STACKS = 2000
# By default, Python code could run on for 5 ms and into the next wait before a sample is taken.
_SWITCH_SECONDS = 0.0005

_Stack = tuple[tuple[CodeType, int], ...]


def start(seconds: float, count_steps: Callable[[], int], answer: Callable[[str], None]) -> None:
    """Sample the calling thread for so long, and then give `answer` the result as JSON."""
    thread, state = threading.get_ident(), f"/proc/self/task/{threading.get_native_id()}/stat"

    def run() -> None:
        steps, switch = count_steps(), sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            found = _sample(thread, state, seconds)
        finally:
            if switch > 1.5 * _SWITCH_SECONDS:  # Or else it was another profile's, still running.
                sys.setswitchinterval(switch)
        answer(json.dumps({"steps": count_steps() - steps, **_as_data(found)}))

    threading.Thread(target=run, name="gpujob-profile", daemon=True).start()


def _sample(thread: int, state: str, seconds: float) -> dict[tuple[_Stack, bool], list[float]]:
    """The seconds spent in each window of time, by stack and by whether the thread was asleep."""
    found: dict[tuple[_Stack, bool], list[float]] = {}
    jitter = random.Random()  # Its own, so that the script's random numbers stay as they are.
    began = last = time.monotonic()
    while last < began + seconds:
        time.sleep(_SECONDS_BETWEEN_SAMPLES * jitter.uniform(0.5, 1.5))  # Not in step with a loop.
        key = _stack_of(thread), _is_asleep(state)
        window, now = int((last - began) / seconds * WINDOWS), time.monotonic()
        if key in found or len(found) < _MOST_STACKS:
            found.setdefault(key, [0.0] * WINDOWS)[min(window, WINDOWS - 1)] += now - last
        last = now
    return found


def _stack_of(thread: int) -> _Stack:
    frame, stack = sys._current_frames().get(thread), []
    while frame:
        stack.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(stack)


def _is_asleep(state: str) -> bool:
    with suppress(OSError), open(state, "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"S")
    return False


def _as_data(found: dict[tuple[_Stack, bool], list[float]]) -> dict[str, object]:
    places = {place: None for stack, _ in found for place in stack}
    numbers = {place: number for number, place in enumerate(places)}
    cuda = sys.modules.get("torch.cuda")
    return {
        "usesCuda": bool(cuda and cuda.is_initialized()),
        "frames": [
            [code.co_filename, line, code.co_name, linecache.getline(code.co_filename, line)[:200]]
            for code, line in places
        ],
        "stacks": [
            [[numbers[place] for place in stack], is_asleep, seconds]
            for (stack, is_asleep), seconds in found.items()
        ],
    }
