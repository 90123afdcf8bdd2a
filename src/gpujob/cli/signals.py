"""Makes SIGTERM and SIGHUP end a command as Ctrl-C does, so that its clean-up runs."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNALS = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)


class _Handler:
    def __init__(self) -> None:
        self.received: int | None = None
        self.cancel_work: Callable[[], object] | None = None
        """Set while `run` has work on an event loop."""
        self.terminals: list[int] = []

    def __call__(self, number: int, _: FrameType | None) -> None:
        self._drop_stuck_outputs()
        if self.received:  # `timeout` and a closing terminal each send their signal twice.
            return
        self.received = number
        if self.cancel_work:
            self.cancel_work()
        elif callable(signal.getsignal(signal.SIGINT)):
            signal.raise_signal(signal.SIGINT)  # The controller has its own way to stop.
        else:
            raise KeyboardInterrupt

    def _drop_stuck_outputs(self) -> None:
        """Discard what goes to a closed terminal or a full pipe, or no clean-up would get far."""
        for output in () if sys.platform == "win32" else (1, 2):
            with suppress(OSError):
                is_closed = output in self.terminals and not os.isatty(output)
                if is_closed or not select.select([], [output], [], 0)[1]:
                    os.dup2(os.open(os.devnull, os.O_WRONLY), output)


_handler = _Handler()


@contextmanager
def handled_as_ctrl_c() -> Iterator[None]:
    """Inside the block, either signal raises `KeyboardInterrupt`. The exit code then names it.

    A signal that the caller has ignored, as `nohup` does, stays ignored.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    taken = [n for n in _SIGNALS if on_main_thread and signal.getsignal(n) is signal.SIG_DFL]
    _handler.terminals = [output for output in (1, 2) if os.isatty(output)]
    for number in taken:
        signal.signal(number, _handler)
    try:
        yield
    finally:
        if _handler.received:
            sys.exit(128 + _handler.received)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def run(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, with either signal cancelling `work` as asyncio makes Ctrl-C do.

    The work then stops at an `await`, and its `finally` blocks can still reach the cluster.
    """
    import asyncio

    async def cancellable() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        if task and threading.current_thread() is threading.main_thread():
            _handler.cancel_work = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            return await work
        finally:
            _handler.cancel_work = None

    try:
        return asyncio.run(cancellable())
    finally:
        if _handler.received:
            raise KeyboardInterrupt
