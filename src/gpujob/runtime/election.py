"""Leader election on a Lease, in the format that client-go uses.

No two clocks are compared. A leader may write for `renew_deadline` after it *sent* its last
successful renewal. A standby waits for the longer `duration` after it *saw* that renewal, which
was later. The difference is the time that the leader's last write has in which to land.
"""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from gpujob.kube import Client, Conflict, Fence, KubeError, NotFound, Unreachable
from gpujob.runtime.lease import LeaseLock

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class LeaseTimings:
    """The timings of a leader election, in seconds.

    `duration` is a whole number, since a Lease stores it as one.
    """

    duration: int = 15
    renew_deadline: float = 10
    retry_period: float = 2

    def __post_init__(self) -> None:
        if not 0 < self.retry_period < self.renew_deadline < self.duration:
            raise ValueError(
                "a lease's retry period must be shorter than its renew deadline, "
                "and that shorter than its duration"
            )

    @classmethod
    def of(cls, duration: int) -> Self:
        """The default proportions, for another duration."""
        return cls(duration, duration * 2 / 3, duration * 2 / 15)


class LeaderElector:
    """One candidate for the Lease `name`. No other live candidate may have its `identity`."""

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        namespace: str | None = None,
        identity: str | None = None,
        timings: LeaseTimings | None = None,
    ) -> None:
        self.identity = identity or f"{socket.gethostname()}_{os.urandom(4).hex()}"
        self._client = client
        self._timings = timings or LeaseTimings()
        self._lock = LeaseLock(
            client, namespace or client.namespace, name, self.identity, self._timings.duration
        )
        self._fence: Fence | None = None
        self._standing_by = False
        self._proven = False  # Whether the Lease has ever been within reach.

    @property
    def is_leader(self) -> bool:
        return self._fence is not None and _now() < self._fence.deadline

    @property
    def is_standing_by(self) -> bool:
        """Whether it follows another's lease, and so could take over."""
        return self._standing_by

    async def run(self, lead: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        """Run `lead` while this candidate is the leader, and return what it returns.

        When the lease is lost `lead` is cancelled, and it is called anew for the next term. Its
        client cannot write outside its term. Make caches inside it: a list that starts there
        shows all that the last leader wrote. A first failure to reach the Lease is raised.
        """
        while True:
            fence = self._fence = Fence(await self._acquire())
            logger.info("Leading as %s", self.identity)
            # With its own connections, a burst of work cannot hold up a renewal.
            async with self._client.fork(fence=fence) as client:
                work = asyncio.create_task(lead(client))
                renewal = asyncio.create_task(self._renew(fence))
                try:
                    ended, _ = await asyncio.wait(
                        [work, renewal], return_when=asyncio.FIRST_COMPLETED
                    )
                    in_term = self.is_leader
                finally:
                    await self._step_down(fence, work, renewal)
            if renewal in ended:
                renewal.result()
            elif in_term or not work.exception():  # Else the fence may be what made it fail.
                return work.result()
            logger.warning("Lost the lease %s, and stopped writing", self._lock.key)

    async def _acquire(self) -> float:
        """Wait for the lease, and return the deadline for its first renewal."""
        complaint = None
        while True:
            try:
                async with self._within(self._timings.renew_deadline):
                    await self._lock.read()
                if self._lock.is_taken:
                    self._stand_by()
                    await self._lock.wait_until_free()
                if not self._lock.is_taken:
                    deadline = _now() + self._timings.renew_deadline
                    async with self._within(self._timings.renew_deadline):
                        await self._lock.claim()
                    self._standing_by, self._proven = False, True
                    return deadline
            except Conflict:
                continue  # A rival was quicker, or the holder renewed unseen.
            except KubeError as error:
                self._standing_by = False
                if not self._proven:
                    raise
                if str(error) != complaint:
                    complaint = str(error)
                    logger.warning("Cannot get the lease %s, retrying: %s", self._lock.key, error)
            else:
                complaint = None
            await asyncio.sleep(self._timings.retry_period)

    def _stand_by(self) -> None:
        if not self._standing_by:
            logger.info("Standing by: the lease %s is taken", self._lock.key)
        self._standing_by = self._proven = True

    async def _renew(self, fence: Fence) -> None:
        """Keep moving the fence's deadline, and return when the lease is lost."""
        timings = self._timings
        with suppress(TimeoutError):
            async with asyncio.timeout_at(fence.deadline) as term:
                while True:
                    await asyncio.sleep(timings.retry_period)
                    sent = _now()
                    try:
                        # One dead connection must leave time to try another.
                        async with self._within(timings.renew_deadline / 2):
                            if not await self._lock.renew():
                                break
                    except NotFound:
                        break  # Deleted, so a new candidate is free to create it.
                    except KubeError as error:
                        logger.debug("Renewing the lease failed: %s", error)
                        continue
                    if _now() >= fence.deadline:
                        break  # Writes may have been refused meanwhile, so the term is over.
                    fence.deadline = sent + timings.renew_deadline
                    term.reschedule(fence.deadline)
        fence.close()

    async def _step_down(self, fence: Fence, *tasks: asyncio.Task[Any]) -> None:
        """End the term. Hand the lease over only if no write can land after a successor's list."""
        held = self.is_leader
        fence.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        patience = self._timings.renew_deadline if held else 0
        if await fence.settled(patience) and held:
            with suppress(KubeError):  # It runs out by itself.
                async with self._within(patience):
                    await self._lock.release()

    @asynccontextmanager
    async def _within(self, seconds: float) -> AsyncIterator[None]:
        """Raise `Unreachable` if the block takes longer than `seconds`.

        The client's own timeouts are longer than a lease.
        """
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise Unreachable(
                f"the cluster at {self._client.server} did not answer in time"
            ) from None


def _now() -> float:
    return asyncio.get_running_loop().time()
