"""Posts jobs' messages to the destinations that the operator has listed."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import aiohttp

from gpujob.api.facts.history import record_of
from gpujob.api.types.resource import GpuJob
from gpujob.controller.clock import Clock
from gpujob.controller.message import message_body
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Destinations:
    """A folder with a file for each destination, which holds its URL, as a Secret is mounted.

    It is read at each use, so a change needs no restart.
    """

    folder: Path | None = None

    def names(self) -> tuple[str, ...]:
        with suppress(OSError):
            files = self.folder.iterdir() if self.folder else ()
            return tuple(sorted(file.name for file in files if not file.name.startswith(".")))
        return ()

    def url(self, name: str) -> str:
        """A destination's URL. Raises `LookupError` if unlisted, so no name can be a path."""
        if not self.folder or name not in self.names():
            raise LookupError(name)
        return (self.folder / name).read_text(encoding="utf-8-sig").strip()


@dataclass(frozen=True)
class _Message:
    record: GpuJob
    expires: datetime


class Notifier:
    """Sends each destination's messages in turn, in a task that no job or other destination awaits.

    `on_done` gets the namespace and id of a message that was delivered, or given up after a week.
    """

    def __init__(
        self, destinations: Destinations, clock: Clock, on_done: Callable[[str, str], None]
    ) -> None:
        self._destinations = destinations
        self._clock = clock
        self._on_done = on_done
        self._queues: dict[str, dict[str, _Message]] = {}  # By destination and id.
        self._senders: set[asyncio.Task[None]] = set()

    def send(self, message_id: str, job: GpuJob, *, is_resumed: bool = False) -> bool:
        """Queue the job's message, and say whether it has one.

        A message that was once accepted `is_resumed` even if its destination is no longer listed.
        """
        if not (name := job.spec.notify) or not (is_resumed or name in self._destinations.names()):
            return False
        if name not in self._queues:
            self._queues[name] = {}
            sender = asyncio.create_task(self._keep_sending(name))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        message = _Message(record_of(job), self._clock() + _PATIENCE)
        self._queues[name].setdefault(message_id, message)
        return True

    async def close(self) -> None:
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    async def _keep_sending(self, name: str) -> None:
        queue, backoff, complaint = self._queues[name], Backoff(), ""
        while queue:
            message_id, message = next(iter(queue.items()))
            if problem := await self._post(name, message_id, message.record):
                if complaint != (complaint := problem):
                    logger.warning("Cannot notify %s, retrying: %s", name, problem)
                # It goes to the back, so that one which is always refused holds up no other.
                queue[message_id] = queue.pop(message_id)
                for expired in [id_ for id_, m in queue.items() if m.expires < self._clock()]:
                    logger.warning("Giving up the message %s to %s", expired, name)
                    self._on_done(queue.pop(expired).record.namespace, expired)
                await asyncio.sleep(backoff.next_delay())
            else:
                backoff, complaint = Backoff(), ""
                self._on_done(queue.pop(message_id).record.namespace, message_id)
        del self._queues[name]

    async def _post(self, name: str, message_id: str, record: GpuJob) -> str:
        """Post one message, and say what went wrong. That never quotes the URL, which is secret."""
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
                session.post(
                    self._destinations.url(name),
                    json=message_body(message_id, record),
                    headers={"Idempotency-Key": message_id},
                    allow_redirects=False,
                ) as reply,
            ):
                return "" if 200 <= reply.status < 300 else f"it answered {reply.status}"
        except LookupError:
            return "it is no longer listed"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
