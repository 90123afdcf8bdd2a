"""Brings a running pod the snapshot that an order names, since its volumes cannot change.

The controller sends it to the hub, from which every other supervisor fetches it. Each checks the
archive against the digest in its own order.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from ..launch import Launch
from . import protocol
from .protocol import Message

_CHUNK = 256 << 10
_SILENCE_SECONDS = 20
_HUB_WAITS_SECONDS = 10  # For its own copy, before it lets a member ask again.
_RETRY_SECONDS = 0.2


class Snapshots:
    """The snapshot that the pod was made with, and the latest that it was ordered to run."""

    def __init__(self, launch: Launch, key: bytes, changed: Callable[[], None]) -> None:
        self._mounted, self._parts = launch.snapshot, Path(launch.code_parts)
        self._key, self._changed = key, changed
        self._ordered = launch.snapshot
        self._archives: dict[str, bytes] = {}  # By digest.
        self._arrival = asyncio.Event()
        self._fetching: asyncio.Future[None] | None = None

    @property
    def lacking(self) -> str:
        """The digest of the ordered snapshot, until that has come."""
        return "" if self._has(self._ordered) else self._ordered

    def archive(self, digest: str) -> bytes:
        if digest == self._mounted and digest not in self._archives:
            parts = sorted(self._parts.glob("[0-9]*"))
            self._archives[digest] = b"".join(part.read_bytes() for part in parts)
        return self._archives[digest]

    def follow(self, order: Message, hub: Callable[[], tuple[str, int] | None]) -> None:
        """Start to fetch the order's snapshot. `hub` gives None while this pod is the hub."""
        digest = order.get("snapshot") or self._ordered
        if digest != self._ordered:
            self._ordered = digest
            if self._fetching:
                self._fetching.cancel()
            self._fetching = asyncio.ensure_future(self._keep_fetching(hub))

    async def serve(
        self, request: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """As the hub, take the controller's archive, or give it to a member."""
        digest = request["snapshot"]
        if "size" in request:
            await self._receive(request, reader)
            return
        while not self._has(digest):
            self._arrival.clear()
            await asyncio.wait_for(self._arrival.wait(), _HUB_WAITS_SECONDS)
        archive = self.archive(digest)
        writer.write(protocol.snapshot_line(digest, self._key, size=len(archive)))
        for start in range(0, len(archive), _CHUNK):  # Or each member would cost a whole copy.
            writer.write(archive[start : start + _CHUNK])
            await writer.drain()

    def _has(self, digest: str) -> bool:
        return digest == self._mounted or digest in self._archives

    async def _keep_fetching(self, hub: Callable[[], tuple[str, int] | None]) -> None:
        while self.lacking:
            if address := hub():
                with suppress(OSError, ValueError, asyncio.TimeoutError):
                    await self._fetch(address)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _fetch(self, hub: tuple[str, int]) -> None:
        connecting = asyncio.open_connection(*hub)
        reader, writer = await asyncio.wait_for(connecting, _SILENCE_SECONDS)
        with closing(writer):
            writer.write(protocol.snapshot_line(self._ordered, self._key))
            for _ in "its greeting", "its answer":
                line = await asyncio.wait_for(reader.readline(), _SILENCE_SECONDS)
            if answer := protocol.verified(line.decode(errors="replace"), self._key):
                await self._receive(answer, reader)

    async def _receive(self, header: Message, reader: asyncio.StreamReader) -> None:
        """Read the archive that follows the header, and keep it if it is the ordered one."""
        archive = bytearray()
        while len(archive) < header.get("size", 0):
            if not (more := await asyncio.wait_for(reader.read(_CHUNK), _SILENCE_SECONDS)):
                break
            archive += more
        if protocol.digest_of(whole := bytes(archive)) == self._ordered:
            self._archives = {self._ordered: whole}
            self._arrival.set()
            self._changed()
