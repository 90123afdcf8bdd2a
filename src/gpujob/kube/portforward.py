"""Carrying a TCP connection to a port of a pod."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from gpujob.kube.client import Client
from gpujob.kube.errors import ApiError, Forbidden, KubeError, Unauthorized
from gpujob.kube.websocket import CHUNK, V4, Channels

DATA, ERROR = 0, 1

# The protocol cannot say that one side has finished sending. Such a side may still want its
# answer, or may have gone, so it is hung up on once the pod has been quiet for this long.
_LINGER_SECONDS = 10


class ForwardError(KubeError):
    """The node could not connect to the port, or lost the connection."""


class PortStream:
    """One TCP connection to a port of a pod."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    async def send(self, data: bytes) -> bool:
        """Send the data, or return False if the connection has ended."""
        return await self._channels.send(DATA, data)

    async def receive(self) -> AsyncGenerator[bytes]:
        """What the pod sends, until it hangs up. Raises `ForwardError`."""
        unopened = {DATA, ERROR}
        while message := await self._channels.receive():
            channel, data = message
            if channel in unopened:  # Each begins with the port's number.
                unopened.remove(channel)
            elif channel == ERROR:
                raise ForwardError(data.decode(errors="replace"))
            else:
                yield data


@asynccontextmanager
async def open_port(
    client: Client, pod: str, port: int, *, namespace: str | None = None
) -> AsyncIterator[PortStream]:
    """Connect through the API server and the pod's node. Each connection takes a WebSocket."""
    query = {"ports": port}
    async with client.websocket(pod, "portforward", query, (V4,), namespace=namespace) as channels:
        yield PortStream(channels)


async def check_access(client: Client, pod: str, *, namespace: str | None = None) -> None:
    """Raise if forwarding is not allowed, without connecting: a debugger accepts only once."""
    try:
        async with client.websocket(pod, "portforward", {}, (V4,), namespace=namespace):
            pass
    except (Forbidden, Unauthorized):
        raise
    except ApiError:
        pass  # It got as far as the node, which wants a port.


async def forward_connection(
    client: Client,
    pod: str,
    port: int,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    *,
    namespace: str | None = None,
) -> None:
    """Relay a local connection to the pod's port, until either side ends."""
    async with open_port(client, pod, port, namespace=namespace) as remote:
        sending = asyncio.create_task(_send(remote, reader))
        try:
            with suppress(ConnectionError, TimeoutError):
                async with aclosing(remote.receive()) as chunks:
                    while data := await _next(chunks, sending):
                        writer.write(data)
                        await writer.drain()
        finally:
            sending.cancel()


async def _send(remote: PortStream, reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        while (data := await reader.read(CHUNK)) and await remote.send(data):
            pass


async def _next(chunks: AsyncGenerator[bytes], sending: asyncio.Task[None]) -> bytes:
    """The pod's next chunk, or nothing at the end."""
    receiving = asyncio.ensure_future(anext(chunks, b""))
    try:
        await asyncio.wait([receiving, sending], return_when=asyncio.FIRST_COMPLETED)
        return await asyncio.wait_for(receiving, _LINGER_SECONDS)
    finally:
        receiving.cancel()
        await asyncio.gather(receiving, return_exceptions=True)  # Or `chunks` could not be closed.
