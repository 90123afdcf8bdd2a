"""Limits how many logs the controller reads at once beside its passes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

_AT_ONCE = 4
_TURN_SECONDS = 1


class LogTurns:
    """Lets a few readings go on at a time.

    Each holds up to two megabytes, and the allocator keeps its peak. One fault in shared storage
    can restart every job at the same moment.
    """

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def take(self, *, is_urgent: bool) -> AsyncIterator[None]:
        """Wait for a turn. An urgent reading needs none: a pass waits for it, and passes are few.

        A turn is passed on after a second, so that a dead node holds up no other job's log.
        """
        with ExitStack() as turn:
            if not is_urgent:
                await self._free.acquire()
                turn.callback(self._free.release)
                limit = asyncio.get_running_loop().call_later(_TURN_SECONDS, turn.close)
                turn.callback(limit.cancel)
            yield
