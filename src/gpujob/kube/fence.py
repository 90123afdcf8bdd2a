"""A deadline after which a client sends no more writes."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any

from gpujob.kube.errors import ApiError, Fenced, Unreachable


class Fence:
    """Lets writes through until `deadline`, a time on the event loop's monotonic clock.

    Cancelling the writers would not be enough. A process that wakes from a pause runs whatever
    was ready, writes included, before any timer has told it how late it is.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._under_way: set[asyncio.Task[bytes]] = set()
        self._in_doubt = False

    def check(self) -> None:
        if asyncio.get_running_loop().time() >= self.deadline:
            raise Fenced("the write was not sent, because this process may no longer write")

    def close(self) -> None:
        self.deadline = -math.inf

    async def see_through(self, write: Coroutine[Any, Any, bytes]) -> bytes:
        """Await a write's reply even if its caller is cancelled, which would not undo it."""
        task = asyncio.create_task(write)
        self._under_way.add(task)
        task.add_done_callback(self._ended)
        return await asyncio.shield(task)

    async def settled(self, timeout: float) -> bool:
        """After `close`: wait for the writes that were under way, and say if none can yet land."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=timeout)
        for task in self._under_way:
            task.cancel()
        return not (self._under_way or self._in_doubt)

    def _ended(self, task: asyncio.Task[bytes]) -> None:
        self._under_way.remove(task)
        error = None if task.cancelled() else task.exception()
        unknown = isinstance(error, Unreachable) or (
            isinstance(error, ApiError) and error.status >= 500
        )
        if unknown and self.deadline == -math.inf:
            self._in_doubt = True
