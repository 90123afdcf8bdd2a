"""A local port that leads to a port of a rank, whichever pod that is at the time."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, KubeError
from gpujob.kube.portforward import check_access, forward_connection
from gpujob.runtime import Changed, Deleted, Listed
from gpujob.sdk.errors import JobError
from gpujob.sdk.logs.pods import LoggingPod, watch_pods
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.tasks import stop

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"

_RETURN_SECONDS = 60  # How long a connection waits for a rank that is restarting.
_BACKLOG = 1024


@dataclass(frozen=True, slots=True)
class PortForward:
    """Connections to `address` and `local_port` arrive at `port` on the rank's own loopback."""

    rank: Rank
    port: int
    address: str
    local_port: int


class PodOfRank:
    """Knows the rank's pod for as long as it runs."""

    def __init__(self, job: GpuJob, rank: Rank) -> None:
        self._job = job
        self._rank = rank
        self._pod = rank.pod
        self._running = asyncio.Event()
        self._running.set()

    async def pod(self) -> str:
        await asyncio.wait_for(self._running.wait(), _RETURN_SECONDS)
        return self._pod

    async def follow(self, client: Client) -> None:
        try:
            async with aclosing(aiter(watch_pods(client, [self._job]))) as events:
                async for event in events:
                    match event:
                        case Listed(pod) | Changed(pod) if self._is_running(pod):
                            self._pod = pod.name
                            self._running.set()
                        case Listed(pod) | Changed(pod) | Deleted(pod) if pod.name == self._pod:
                            self._running.clear()
        except KubeError as error:
            logger.warning("cannot follow %s across a restart: %s", self._rank, error)

    def _is_running(self, pod: LoggingPod) -> bool:
        return self._job.uid in pod.owners and any(
            (each.source.task, each.source.index) == (self._rank.task, self._rank.index)
            and each.name == self._rank.container
            and not each.state.stopped
            for each in pod.containers
        )


@asynccontextmanager
async def listen(
    client: Client, job: GpuJob, rank: Rank, port: int, address: str, local_port: int
) -> AsyncIterator[PortForward]:
    """Forward a local port inside the block. A failed connection is closed and logged."""
    if not (0 < port < 65536 and 0 <= local_port < 65536):
        raise JobError("a port is a number from 1 to 65535")
    await check_access(client, rank.pod, namespace=job.namespace)
    pod_of_rank = PodOfRank(job, rank)
    tasks: set[asyncio.Task[None]] = set()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            pod = await pod_of_rank.pod()
            await forward_connection(client, pod, port, reader, writer, namespace=job.namespace)
        except TimeoutError:
            logger.warning("%s is not running, so a connection to it was closed", rank)
        except KubeError as error:
            logger.warning("port %d of %s: %s", port, rank, printable(str(error)))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(relay(reader, writer)))
        task.add_done_callback(tasks.discard)

    try:
        # To asyncio, an empty address means all of them.
        server = await asyncio.start_server(
            accept, address or LOOPBACK, local_port, backlog=_BACKLOG
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise JobError(f"cannot listen on {address}:{local_port}: {why}") from None
    tasks.add(asyncio.create_task(pod_of_rank.follow(client)))
    try:
        yield PortForward(rank, port, *server.sockets[0].getsockname()[:2])
    finally:
        server.close()
        await stop(*tasks)
