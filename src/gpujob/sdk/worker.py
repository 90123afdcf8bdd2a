"""Runs an `AsyncClient` on a thread of its own, for callers that do not await."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from gpujob.sdk.client import AsyncClient
from gpujob.sdk.errors import JobError
from gpujob.sdk.warn import on_behalf_of_the_caller

T = TypeVar("T")

_SIGNAL_CHECK_SECONDS = 1

# A forked child must never collect its parent's workers: closing their sockets there would also
# take them out of the parent's event loop. Their threads are gone in the child, so they stay here.
_running: "set[Worker]" = set()


class Worker:
    """An event loop on another thread, since a notebook already has one running on the caller's."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self._process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Executor())
        self._closing = self._loop.create_future()
        self._is_closed = False
        self._lock = threading.RLock()  # So that no work is handed over after `stop`.
        self._thread = threading.Thread(target=self._run, name="gpujob", daemon=True)
        _running.add(self)
        self._thread.start()

    @property
    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def refusal(self) -> str:
        """Why a call from here would never return. Empty if it would."""
        if self._process != os.getpid():
            return "this was opened before the process forked; open it again in the child"
        if self._is_closed or sys.is_finalizing():
            return "the client is closed"
        return "a stream cannot be read on the client's own thread" if self.is_this_thread else ""

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the work and return its result. Ctrl-C cancels it, and waits for its clean-up."""
        tasks: list[asyncio.Task[T]] = []
        done = SimpleQueue[object]()  # Ctrl-C can leave the lock of an Event broken.

        def start() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(done.put)

        def cancel() -> None:
            if not tasks:  # Ctrl-C came before `start` was handed over.
                start()
            tasks[0].cancel()
            tasks[0].add_done_callback(done.put)  # The caller may have taken the first word.

        try:  # The work may begin, and Ctrl-C arrive, before the hand-over has returned.
            with on_behalf_of_the_caller():
                refusal = self._hand_over(start)
            if not refusal:
                _wait_for(done)
        except BaseException:
            if not self._hand_over(cancel):
                _wait_for(done)
            raise
        if refusal:
            work.close()
            raise JobError(refusal)
        if tasks[0].cancelled():
            raise JobError("the client is closed")
        return tasks.pop().result()

    def iterate(self, stream: AsyncGenerator[T]) -> Generator[T]:
        """Yield the stream's items. If the caller stops early, the loop closes it when dropped."""
        while step := self.call(_step(stream)):
            yield step[0]

    def stop(self) -> None:
        """Cancel all work and close the connections, without waiting for that."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._closing.set_result, None)

    def join(self) -> None:
        # A callback may close the client, and any thread may collect it.
        if not (self.is_this_thread or sys.is_finalizing()):
            self._thread.join()

    def _hand_over(self, step: Callable[[], object]) -> str:
        """Have the loop call `step`, or return why it cannot."""
        if not self.refusal:  # Checked first too, as a fork may have copied the lock while held.
            with self._lock:
                if not self.refusal:
                    self._loop.call_soon_threadsafe(step)
                    return ""
        return self.refusal

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while not self._closing.done():
                # A callback may raise these. Its caller gets them, and the loop must carry on.
                with suppress(SystemExit, KeyboardInterrupt):
                    runner.get_loop().run_until_complete(self._closing)
            runner.run(_cancel_others())
            runner.run(self.client.close())
        _running.discard(self)


class _Executor(ThreadPoolExecutor):
    """Keeps working after the main thread has ended, when Python shuts ordinary pools down.

    Without it, a call from `atexit` or from a thread that outlives the main one could not look up
    a host's name.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(function, *args, **kwargs)
        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


def _wait_for(done: SimpleQueue[object]) -> None:
    """Wait in steps, since Python misses a signal that comes just as a wait begins."""
    while True:
        with suppress(Empty):
            done.get(timeout=_SIGNAL_CHECK_SECONDS)
            return


async def _step(stream: AsyncGenerator[T]) -> tuple[T] | None:
    async for item in stream:
        return (item,)
    return None


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
