"""Keeps the controller from deciding on a cache that is older than its own last write."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, Self, TypeVar

import msgspec

from gpujob.kube import ApiError, Unreachable
from gpujob.runtime import Controller, Informer, Key

T = TypeVar("T")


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
        self.newest: dict[Informer[Any], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Hold the job's next pass until each informer shows the newest write."""
        for informer, version in self.newest.items():
            self._controller.expect(self._key, informer, str(version))

    def ask_for_a_pass(self) -> None:
        self._controller.enqueue(self._key)

    async def track(self, informer: Informer[Any], write: Awaitable[Written]) -> str:
        """Make a write that this informer will show, and return its resource version."""
        try:
            version = (await write).metadata.resource_version
        except (Unreachable, ApiError) as error:
            if isinstance(error, Unreachable) or error.status >= 500:
                self._controller.resync(self._key, informer)  # It may have taken effect.
            raise
        if version:
            self.newest[informer] = max(int(version), self.newest.get(informer, 0))
        return version


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run all to their end, even if one fails, so that every write is tracked. Then raise."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
