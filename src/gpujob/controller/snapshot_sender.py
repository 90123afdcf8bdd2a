"""Sends a job's new snapshot to its hub, which passes it on to the other pods that stay."""

import asyncio
import base64
import logging
from contextlib import aclosing

from gpujob.api.types.uploads import PART_KEY, Code
from gpujob.controller.hub_connection import Connection
from gpujob.inpod.supervisor import protocol
from gpujob.kube import SECRETS, Client, KubeError
from gpujob.kube.portforward import open_port
from gpujob.kube.websocket import CHUNK
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)

_SECONDS_FOR_A_PART = 20
_LONGEST_RETRY_SECONDS = 4


class SnapshotSender:
    """Serves one job. It stores nothing, since the hub says what it lacks in every report."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._sending: tuple[str, str] | None = None  # The hub's UID and the digest.
        self._task: asyncio.Task[None] | None = None

    def follow(self, hub: Connection | None, code: Code | None) -> None:
        """Keep sending while the hub lacks the job's own snapshot. It can ask for no other."""
        if not (hub and code and hub.lacking == code.digest):
            self.stop()
        elif self._sending != (hub.pod.uid, code.digest):
            self.stop()
            self._sending = hub.pod.uid, code.digest
            self._task = asyncio.create_task(self._keep_sending(hub, code))

    def stop(self) -> list[asyncio.Task[None]]:
        """Give up, and return the task that is ending, if any."""
        task, self._task, self._sending = self._task, None, None
        return [task] if task and task.cancel() else []

    async def _keep_sending(self, hub: Connection, code: Code) -> None:
        backoff = Backoff()
        while hub.lacking == code.digest:
            try:
                await self._send(hub, code)
            except (KubeError, KeyError, TimeoutError) as error:
                logger.warning("Cannot send %s to pod %s: %r", code.secret, hub.pod.name, error)
            await asyncio.sleep(min(backoff.next_delay(), _LONGEST_RETRY_SECONDS))

    async def _send(self, hub: Connection, code: Code) -> None:
        """Send a part at a time, so that many jobs at once take little memory."""
        name, namespace = hub.pod.name, hub.pod.namespace
        async with (
            asyncio.timeout(_SECONDS_FOR_A_PART * code.parts),
            open_port(self._client, name, hub.address.port, namespace=namespace) as port,
        ):
            await port.send(protocol.snapshot_line(code.digest, await hub.key(), size=code.size))
            for secret in code.part_secrets:
                found = await self._client.get(SECRETS, secret, namespace=namespace)
                part = base64.b64decode(found["data"][PART_KEY])
                for start in range(0, len(part), CHUNK):
                    await port.send(part[start : start + CHUNK])
            async with aclosing(port.receive()) as chunks:
                async for _ in chunks:  # The hub hangs up once it has all.
                    pass
