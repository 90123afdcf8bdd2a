"""The part of a kubelet's API behind exec, attach and port-forward. It speaks only WebSockets."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Coroutine
from typing import Any
from urllib.parse import parse_qs

import msgspec
from aiohttp import WSMsgType, web

from gpujob.kube.exec import Channel
from gpujob.kube.portforward import DATA, ERROR
from gpujob.kube.websocket import CHUNK, CLOSE, V4, V5
from gpujob.local.node.console import Console
from gpujob.local.node.execution import Execution
from gpujob.local.node.logs import Log
from gpujob.local.node.runtime import ContainerProcess, StartError

_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class _Size(msgspec.Struct, rename="pascal"):
    width: int
    height: int


async def serve_exec(
    process: ContainerProcess, request: web.Request, flags: set[str]
) -> web.WebSocketResponse:
    # Read again, because aiohttp loses the bytes of a word that is not UTF-8.
    query = parse_qs(
        request.rel_url.raw_query_string, keep_blank_values=True, errors="surrogateescape"
    )
    if not (command := query.get("command")):
        raise web.HTTPBadRequest(text="there is no command")
    client = await _upgrade(request, V5, V4)
    with contextlib.suppress(ConnectionError):
        execution = Execution(tty="tty" in flags)
        try:
            await execution.start(process, command, stdin="input" in flags)
        except StartError as error:
            await _report(client, {"status": "Failure", "message": str(error)})
            return client
        try:
            await _first_of(_feed(client, execution), _relay_output(client, execution, flags))
        finally:
            await execution.close()
    return client


async def serve_attach(console: Console, log: Log, request: web.Request) -> web.WebSocketResponse:
    client, output = await _upgrade(request, V5, V4), log.from_now_on()

    async def relay() -> None:
        async for data in output:
            await _send(client, Channel.STDOUT, data)
        await _report(client, {"status": "Success"})

    try:
        with contextlib.suppress(ConnectionError):
            await _first_of(relay(), _feed(client, console))
    finally:
        await console.end_input()
    return client


async def _feed(client: web.WebSocketResponse, execution: Execution | Console) -> None:
    async for channel, data in _messages(client):
        if channel == Channel.STDIN:
            await execution.write(data)
        elif channel == CLOSE and data == bytes([Channel.STDIN]):
            await execution.end_input()
        elif channel == Channel.RESIZE:
            with contextlib.suppress(msgspec.DecodeError, OverflowError):
                size = msgspec.json.decode(data, type=_Size)
                execution.resize(size.width, size.height)


async def _relay_output(
    client: web.WebSocketResponse, execution: Execution, flags: set[str]
) -> None:
    async def relay(channel: Channel) -> None:
        is_wanted = ("output" if channel is Channel.STDOUT else "error") in flags
        async for data in execution.read(channel):
            if is_wanted:
                with contextlib.suppress(ConnectionError):  # `_feed` notices, and ends it all.
                    await _send(client, channel, data)

    async with asyncio.TaskGroup() as tasks:
        for channel in execution.outputs:
            tasks.create_task(relay(channel))
    status: dict[str, Any] = {"status": "Success"}
    if code := await execution.wait():
        status = {
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": f"command terminated with non-zero exit code: {code}",
            "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
        }
    await _report(client, status)


async def _report(client: web.WebSocketResponse, status: dict[str, Any]) -> None:
    await _send(client, Channel.STATUS, msgspec.json.encode(status))


async def serve_port(process: ContainerProcess, request: web.Request) -> web.WebSocketResponse:
    if not (text := request.query.get("port", "")).isdecimal():
        raise web.HTTPBadRequest(text="the local cluster's node forwards one port at a time")
    client, port = await _upgrade(request, V4), int(text)
    with contextlib.suppress(ConnectionError):
        for channel in DATA, ERROR:
            await _send(client, channel, port.to_bytes(2, "little"))
        try:
            reader, writer = await _connect(process, port)
        except OSError:
            await _send(client, ERROR, f"nothing in the pod listens on port {port}".encode())
            return client

        async def inward() -> None:
            async for _, data in _messages(client):
                with contextlib.suppress(ConnectionError):  # Its answer may still be unread.
                    if not writer.is_closing():
                        writer.write(data)
                        await writer.drain()

        async def outward() -> None:
            while data := await reader.read(CHUNK):
                await _send(client, DATA, data)

        with contextlib.closing(writer):
            await _first_of(inward(), outward())
    return client


async def _connect(
    process: ContainerProcess, port: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for family, address in _LOOPBACKS:
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            connection = undo.enter_context(process.open_socket(family))
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, process.locate(address, port))
            undo.pop_all()
            return await asyncio.open_connection(sock=connection)
    raise ConnectionRefusedError


async def _upgrade(request: web.Request, *protocols: str) -> web.WebSocketResponse:
    client = web.WebSocketResponse(protocols=protocols, compress=False)
    if not client.can_prepare(request).protocol:
        raise web.HTTPBadRequest(
            text=f"the local cluster's node needs a WebSocket of {protocols[0]}"
        )
    await client.prepare(request)
    return client


async def _messages(client: web.WebSocketResponse) -> AsyncIterator[tuple[int, bytes]]:
    async for message in client:
        if message.type is WSMsgType.BINARY and message.data:
            yield message.data[0], message.data[1:]


async def _send(client: web.WebSocketResponse, channel: int, data: bytes) -> None:
    await client.send_bytes(bytes([channel]) + data)


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()
