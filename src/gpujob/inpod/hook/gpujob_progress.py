"""Tells whether a process that logs nothing has got any further since it was last asked.

Using the processor is no sign of that, since a wait can spin. These are:

- It has issued a collective, or imported a module.
- A `for` loop that it is in has gone on to another item.
- A whole-number variable has risen, slowly enough for there to be work between its values.
- It is at a line of the user's own code where it was never seen before.
"""

from __future__ import annotations

import dis
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

_C10D = "torch.distributed.distributed_c10d"
_PACKAGE = re.compile(r"/(site|dist)-packages/")
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen ")  # noqa: PTH120
_FASTEST_COUNT = 10_000  # In a second.
_MOST_PLACES = 10_000
_IS_FUNCTION = 1  # CO_OPTIMIZED
_SEES_ITS_LOCALS = {"locals", "vars", "exec", "eval"}

_Variable = tuple[int, CodeType, str]  # With its thread.


class Activity:
    def __init__(self) -> None:
        self._advances = 0
        self._is_looking = False
        self._time = time.monotonic()
        self._totals = (0, 0)
        self._items: dict[_Variable, int] = {}
        self._counters: dict[_Variable, int] = {}
        self._places: set[int] = set()

    def count(self, main_frame: FrameType | None, steps: int) -> int:
        """Look at the process, and return how many looks have found it further on."""
        if not self._is_looking:  # The next request can interrupt the answer to this one.
            self._is_looking = True
            # The signal may have come within torch.compile, which would try to compile this too.
            dynamo = sys.modules.get("torch._C._dynamo.eval_frame")
            compiler = dynamo and dynamo.set_eval_frame(None)
            try:
                self._advances += self._has_advanced(main_frame, steps)
            finally:
                self._is_looking = False
                if dynamo:
                    dynamo.set_eval_frame(compiler)
        return self._advances

    def _has_advanced(self, main_frame: FrameType | None, steps: int) -> bool:
        now, totals = time.monotonic(), (_collectives(), len(sys.modules))
        items: dict[_Variable, int] = {}
        counters: dict[_Variable, int] = {}
        places = set()
        for thread, frame in _frames(main_frame):
            code, variables = frame.f_code, _variables(frame)
            is_own = not _PACKAGE.search(code.co_filename)
            if is_own:
                places.add(hash((code.co_filename, frame.f_lineno)))
            for start, end, name in _loop_variables(code):
                if start <= frame.f_lasti < end and name in variables:
                    items[thread, code, name] = _identify(variables[name])
            # Skip the counters of a script that makes steps or collectives: it is more likely
            # counting its retries.
            if not (is_own and (steps or totals[0])):
                whole = (item for item in variables.items() if type(item[1]) is int)
                counters.update(((thread, code, name), value) for name, value in whole)  # type: ignore[misc]
        most = _FASTEST_COUNT * (now - self._time)
        has_advanced = (
            totals != self._totals
            or not places <= self._places
            or any(self._items.get(key, item) != item for key, item in items.items())
            or any(0 < n - self._counters.get(key, n) <= most for key, n in counters.items())
        )
        self._time, self._totals, self._items, self._counters = now, totals, items, counters
        self._places = places | (self._places if len(self._places) < _MOST_PLACES else set())
        return has_advanced


def _collectives() -> int:
    """How many this process has issued, in all of its groups."""
    total = 0
    for group in list(getattr(getattr(sys.modules.get(_C10D), "_world", None), "pg_map", ())):
        with suppress(RuntimeError, AttributeError):  # Not every backend counts them.
            total += group._get_sequence_number_for_group()
    return total


def _frames(main_frame: FrameType | None) -> Iterator[tuple[int, FrameType]]:
    """Those outside the standard library, but for daemon threads: heartbeats outlast a hang."""
    innermost = {**sys._current_frames(), threading.get_ident(): main_frame}
    for thread in threading.enumerate():
        frame = None if thread.daemon else innermost.get(thread.ident or 0)
        while frame:
            file = frame.f_code.co_filename
            if _PACKAGE.search(file) or not file.startswith(_STANDARD):
                yield thread.ident or 0, frame
            frame = frame.f_back


def _variables(frame: FrameType) -> dict[str, object]:
    """A frame's variables, with the attributes of its `self`.

    Before Python 3.13, reading a function's variables copies them into a dictionary that the frame
    keeps. That would keep tensors alive, so it is emptied again, unless a debugger would write it
    back. It is also what `locals()` returns, so a function that may hold it is not read at all.
    """
    is_copy = frame.f_code.co_flags & _IS_FUNCTION and sys.version_info < (3, 13)
    if is_copy and _SEES_ITS_LOCALS.intersection(frame.f_code.co_names):
        return {}
    kept = frame.f_locals
    variables: dict[str, object] = dict(kept)
    if is_copy and not (frame.f_trace or sys.gettrace() or sys.getprofile()):
        kept.clear()
    with suppress(KeyError, AttributeError, TypeError):
        attributes = object.__getattribute__(variables["self"], "__dict__")
        variables.update((f"self.{name}", value) for name, value in list(attributes.items()))
    return variables


@lru_cache(maxsize=256)
def _loop_variables(code: CodeType) -> list[tuple[int, int, str]]:
    """Each target of a `for` loop, after the offsets at which that loop begins and ends."""
    found: list[tuple[int, int, str]] = []
    loop = None  # Until its targets have been stored.
    for step in dis.get_instructions(code):
        if step.opname == "FOR_ITER":
            loop = step.offset, step.argval
        elif loop and step.opname.startswith("STORE_"):
            # Python 3.13 joins a store to the next instruction, and then gives both names.
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            is_last = "LOAD" in step.opname
            found += [(*loop, name) for name in names[: 1 if is_last else None]]
            loop = None if is_last else loop
        elif not step.opname.startswith(("UNPACK_", "EXTENDED_ARG")):
            loop = None
    return found


def _identify(item: object) -> int:
    """A number that differs between a loop's items. It keeps none alive, and runs no user code."""
    if type(item) in (int, float, str, bytes):
        return hash(item)
    # A batch often gets the address of the one before, but seldom do all of its parts.
    parts = item.values() if type(item) is dict else item if type(item) in (list, tuple) else ()
    return hash((id(item), *map(id, islice(parts, 8))))  # type: ignore[call-overload]
