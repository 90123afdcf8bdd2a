"""Ending a program cleanly on a signal."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_signalled(main: Coroutine[Any, Any, T]) -> T | None:
    """Like `asyncio.run`, but SIGINT or SIGTERM cancels `main`, and the result is then None.

    Its clean-up runs to the end, unless a second signal cancels that too.
    """

    async def supervise() -> T | None:
        task = asyncio.create_task(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return asyncio.run(supervise())
