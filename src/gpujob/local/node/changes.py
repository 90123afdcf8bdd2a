"""Waiting for a condition on state that other tasks change."""

import asyncio
import contextlib
from collections.abc import Callable


class ChangeNotifier:
    """Wakes every waiter to check its condition again, whenever someone calls `announce`."""

    def __init__(self) -> None:
        self.count = 0
        self._next = asyncio.Event()

    def announce(self) -> None:
        self.count += 1
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Return once the condition holds, or after `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._next.wait()

    async def since(self, count: int, seconds: float | None = None) -> None:
        await self.until(lambda: self.count != count, seconds)
