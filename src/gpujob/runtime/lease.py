"""A Lease as a lock. Each write names the version last seen, so of two rivals only one wins."""

import asyncio
import math
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Any

from gpujob.kube import Client, Conflict, Resource
from gpujob.runtime.records import Key

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")


class LeaseLock:
    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, duration: int
    ) -> None:
        self.key = Key(namespace, name)
        self._client = client
        self._identity = identity
        self._duration = duration
        self._selector = f"metadata.name={name}"  # RBAC can grant this much by name.
        self._lease: dict[str, Any] | None = None  # As last seen.
        self._watch_from = ""
        self._taken_until = -math.inf

    @property
    def is_taken(self) -> bool:
        """Whether a rival may still be acting on it, as far as has been seen."""
        return asyncio.get_running_loop().time() < self._taken_until

    async def read(self) -> None:
        # A list, because the version of a Lease that nobody renews gets too old to watch from.
        listing = await self._client.list(
            LEASES, namespace=self.key.namespace, field_selector=self._selector
        )
        self._watch_from = listing.resource_version
        self._observe(next(iter(listing.items), None))

    async def wait_until_free(self) -> None:
        """After `read`: return when the lease is released or runs out, or the watch ends."""
        changes = self._client.watch(
            LEASES,
            resource_version=self._watch_from,
            namespace=self.key.namespace,
            field_selector=self._selector,
        )
        # A watch that has died in silence looks like a dead holder, until `claim` conflicts.
        with suppress(TimeoutError):
            async with aclosing(changes), asyncio.timeout_at(self._taken_until) as expiry:
                async for change in changes:
                    self._observe(None if change.type == "DELETED" else change.object)
                    if not self.is_taken:
                        return
                    expiry.reschedule(self._taken_until)

    async def claim(self) -> None:
        """Write ourselves into the Lease as its holder, and create it if there is none.

        Raises `Conflict` if the Lease has changed since it was last seen.
        """
        now = _timestamp()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "acquireTime": now,
            "renewTime": now,
        }
        if self._lease is None:
            body = {"metadata": self.key._asdict(), "spec": spec}
            self._observe(await self._client.create(LEASES, body))
        else:
            transitions = self._spec.get("leaseTransitions", 0) + (not self._is_ours)
            await self._write(spec | {"leaseTransitions": transitions})

    async def renew(self) -> bool:
        """Say whether it is still ours."""
        return await self._write_while_ours({"renewTime": _timestamp()})

    async def release(self) -> None:
        await self._write_while_ours({"holderIdentity": ""})

    @property
    def _spec(self) -> dict[str, Any]:
        return self._lease.get("spec", {}) if self._lease else {}

    @property
    def _is_ours(self) -> bool:
        return self._spec.get("holderIdentity") == self._identity

    async def _write_while_ours(self, change: dict[str, Any]) -> bool:
        while self._is_ours:
            try:
                await self._write(change)
            except Conflict:  # Perhaps only with a renewal of ours whose reply was lost.
                await self.read()
            else:
                return True
        return False

    async def _write(self, change: dict[str, Any]) -> None:
        body = (self._lease or {}) | {"spec": self._spec | change}
        self._observe(await self._client.replace(LEASES, body))

    def _observe(self, lease: dict[str, Any] | None) -> None:
        before, self._lease = self._lease, lease
        if lease is None:
            return  # Its holder learns of a deletion only at the next renewal, so the wait stands.
        if self._is_ours or not self._spec.get("holderIdentity"):
            self._taken_until = -math.inf
        elif before is None or _version(before) != _version(lease):
            duration = self._spec.get("leaseDurationSeconds", self._duration)
            self._taken_until = asyncio.get_running_loop().time() + duration


def _version(lease: dict[str, Any]) -> object:
    return lease["metadata"]["resourceVersion"]


def _timestamp() -> str:
    """The present time, in a Lease's format. It is for people: no decision depends on it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
