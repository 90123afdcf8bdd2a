"""Carrying a TCP connection to a port of a pod."""

import asyncio
from contextlib import suppress

from gpujob.kube.client import Client
from gpujob.kube.errors import ApiError, Forbidden, KubeError, Unauthorized
from gpujob.kube.websocket import CHUNK, V4, Channels

DATA, ERROR = 0, 1

# The protocol cannot say that one side has finished sending. Such a side may still want its
# answer, or may have gone, so it is hung up on once the pod has been quiet for this long.
_LINGER_SECONDS = 10


class ForwardError(KubeError):
    """The node could not connect to the port, or lost the connection."""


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
    """Relay until either side ends. Each connection takes a WebSocket of its own."""
    query = {"ports": port}
    async with client.websocket(pod, "portforward", query, (V4,), namespace=namespace) as channels:
        sending = asyncio.create_task(_send(channels, reader))
        try:
            with suppress(ConnectionError, TimeoutError):
                await _receive(channels, writer, sending)
        finally:
            sending.cancel()


async def _send(channels: Channels, reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        while (data := await reader.read(CHUNK)) and await channels.send(DATA, data):
            pass


async def _receive(
    channels: Channels, writer: asyncio.StreamWriter, sending: asyncio.Task[None]
) -> None:
    unopened = {DATA, ERROR}
    while message := await _next(channels, sending):
        channel, data = message
        if channel in unopened:  # Each begins with the port's number.
            unopened.remove(channel)
        elif channel == ERROR:
            raise ForwardError(data.decode(errors="replace"))
        else:
            writer.write(data)
            await writer.drain()


async def _next(channels: Channels, sending: asyncio.Task[None]) -> tuple[int, bytes] | None:
    receiving = asyncio.create_task(channels.receive())
    try:
        await asyncio.wait([receiving, sending], return_when=asyncio.FIRST_COMPLETED)
        return await asyncio.wait_for(receiving, _LINGER_SECONDS)
    finally:
        receiving.cancel()
