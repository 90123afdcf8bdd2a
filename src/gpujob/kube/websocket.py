"""Numbered channels over one WebSocket, which is how exec and port-forward travel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from gpujob.kube.errors import Forbidden, Unreachable
from gpujob.kube.request import HttpRequest
from gpujob.kube.transport import NETWORK_ERRORS, Transport

V4 = "v4.channel.k8s.io"
V5 = "v5.channel.k8s.io"  # Adds a message that closes one channel.
CLOSE = 255

CHUNK = 64 * 1024
_PING_SECONDS = 20  # Load balancers drop a connection that is quiet for a minute.
_CLOSE_SECONDS = 1


class Channels:
    """Sends and receives on the numbered channels of one WebSocket.

    One task may receive while others send. A slow reader on either side holds the other back.
    """

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.protocol = socket.protocol
        self._socket = socket

    async def send(self, channel: int, data: bytes) -> bool:
        """Send the data, or return False if the connection has ended.

        `receive` then has the rest of the answer, and perhaps the reason.
        """
        try:
            for start in range(0, len(data), CHUNK):
                await self._socket.send_bytes(bytes([channel]) + data[start : start + CHUNK])
        except NETWORK_ERRORS:
            return False
        return True

    async def receive(self) -> tuple[int, bytes] | None:
        """The next message that holds something, and its channel. None at the end."""
        try:
            while (message := await self._next()).type is aiohttp.WSMsgType.BINARY:
                if len(message.data) > 1:
                    return message.data[0], message.data[1:]
        except NETWORK_ERRORS as error:
            raise Unreachable("the connection to the pod broke") from error
        return None

    async def _next(self) -> aiohttp.WSMessage:
        # Ping whenever the socket is quiet. aiohttp's own heartbeat hangs up when an answer is
        # late, and an answer waits behind any input that the command has not read.
        while True:
            with suppress(TimeoutError):
                return await self._socket.receive(_PING_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._socket.ping()


@asynccontextmanager
async def open_channels(
    transport: Transport, request: HttpRequest, protocols: tuple[str, ...]
) -> AsyncIterator[Channels]:
    try:
        socket = await transport.websocket(request, protocols)
    except Forbidden as error:
        # The server names one verb at a time, and asks for the second from Kubernetes 1.35.
        needs = f"this needs the verbs get and create on pods/{request.path.rpartition('/')[2]}"
        raise Forbidden(f"{error}; {needs}", error.status, error.reason) from None
    try:
        yield Channels(socket)
    finally:
        with suppress(TimeoutError):  # The goodbye would wait behind whatever is still unsent.
            async with asyncio.timeout(_CLOSE_SECONDS):
                await socket.close()
