"""Keeps the controller from deciding on a cache that is older than its own last write."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

import msgspec

from gpujob.kube import ApiError, Unreachable
from gpujob.runtime import Controller, Informer, Key


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class Written(msgspec.Struct):
    """As much of a write's reply as is needed to wait for it."""

    metadata: _Metadata


class Writes:
    """The writes of one pass over one job, to objects that the controller watches."""

    def __init__(self, controller: Controller, key: Key) -> None:
        self._controller = controller
        self._key = key

    async def track(self, informer: Informer[Any], write: Awaitable[Written]) -> str:
        """Make a write, and hold the job's next pass until the informer shows it."""
        try:
            version = (await write).metadata.resource_version
        except (Unreachable, ApiError) as error:
            if isinstance(error, Unreachable) or error.status >= 500:
                self._controller.resync(self._key, informer)  # It may have taken effect.
            raise
        if version:
            self._controller.expect(self._key, informer, version)
        return version


async def together(calls: Iterable[Awaitable[object]]) -> None:
    """Run all to their end, even if one fails, so that every write is tracked. Then raise."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
