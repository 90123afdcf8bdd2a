"""Running a command in a container."""

import asyncio
import os
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from enum import IntEnum

import msgspec

from gpujob.kube.client import Client
from gpujob.kube.errors import KubeError, Unreachable, api_error
from gpujob.kube.websocket import CLOSE, V4, V5, Channels


class Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    STATUS = 3
    RESIZE = 4


class ExecError(KubeError):
    """The command did not start, or the node lost it."""


Write = Callable[[bytes], Awaitable[object]]


class _Status(msgspec.Struct):
    status: str = ""


async def run_command(
    client: Client,
    pod: str,
    command: Sequence[str] | None,
    *,
    namespace: str | None = None,
    container: str | None = None,
    stdin: AsyncIterable[bytes] | None = None,
    stdout: Write,
    stderr: Write,
    tty: AsyncIterable[os.terminal_size] | None = None,
) -> int:
    """Return the exit code. With `tty`, its sizes in turn, all output goes to `stdout`.

    With None for the command, it attaches to the container's own, and returns 0 when that ends.
    """
    verb = "attach" if command is None else "exec"
    query = {
        "container": container,
        "command": [os.fsencode(word) for word in command or ()],
        "stdin": "true" if stdin else None,
        "stdout": "true",
        "tty" if tty else "stderr": "true",
    }
    async with client.websocket(pod, verb, query, (V5, V4), namespace=namespace) as channels:
        if stdin and not tty and channels.protocol != V5:
            raise ExecError("sending input to a command needs Kubernetes 1.30 or later")
        try:
            async with asyncio.TaskGroup() as tasks:
                senders = [
                    *([tasks.create_task(_resize(channels, tty))] if tty else []),
                    *([tasks.create_task(_feed(channels, stdin))] if stdin else []),
                ]
                status = await _receive(channels, stdout, stderr)
                for sender in senders:
                    sender.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return _exit_code(status)


async def _feed(channels: Channels, stdin: AsyncIterable[bytes]) -> None:
    async for data in stdin:
        if not await channels.send(Channel.STDIN, data):
            return
    if channels.protocol == V5:
        await channels.send(CLOSE, bytes([Channel.STDIN]))


async def _resize(channels: Channels, sizes: AsyncIterable[os.terminal_size]) -> None:
    async for size in sizes:
        message = {"Width": size.columns, "Height": size.lines}
        await channels.send(Channel.RESIZE, msgspec.json.encode(message))


async def _receive(channels: Channels, stdout: Write, stderr: Write) -> bytes:
    while message := await channels.receive():
        match message:
            case Channel.STDOUT, data:
                await stdout(data)
            case Channel.STDERR, data:
                await stderr(data)
            case Channel.STATUS, data:
                return data
    raise Unreachable("the connection to the pod ended before the command did")


def _exit_code(status: bytes) -> int:
    if msgspec.json.decode(status, type=_Status).status == "Success":
        return 0
    failure = api_error(status, "exec")
    for cause in failure.causes:
        if cause.reason == "ExitCode":
            return int(cause.message)
    raise ExecError(failure.message)
