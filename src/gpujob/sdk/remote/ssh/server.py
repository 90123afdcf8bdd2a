"""An ssh server whose sessions are `exec`s, and whose forwarded connections are port-forwards.

It listens nowhere, and asks for no key: its one client is at the other end of a pipe, and the API
server checks the user's rights for every session.
"""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, cast

import asyncssh

from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, KubeError
from gpujob.kube.exec import Write, run_command
from gpujob.kube.portforward import forward_connection
from gpujob.kube.websocket import CHUNK
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.commands import as_rank_words
from gpujob.sdk.remote.forwarding import LOOPBACK, PodOfRank
from gpujob.sdk.remote.hangup import with_hangup
from gpujob.sdk.remote.ranks import Rank, find_rank, while_running
from gpujob.sdk.remote.shell_session import ShellSession, open_shell
from gpujob.sdk.remote.ssh.sftp import SftpServer
from gpujob.sdk.remote.user_shell import shell_command
from gpujob.sdk.tasks import stop

logger = logging.getLogger(__name__)

_FAILED = 255  # As ssh exits when the trouble is not the command's.
_OWN_NAMES = ("localhost", LOOPBACK, "::1", "0.0.0.0")

# A port-forward reaches only the pod's own loopback. This carries a connection to anywhere else.
_RELAY = """
import os, socket, sys, threading
def send():
    try:
        for data in iter(lambda: os.read(0, 65536), b""):
            peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
    except OSError:
        pass
try:
    if sys.argv[2:]:
        peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    else:
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(sys.argv[1])
    threading.Thread(target=send, daemon=True).start()
    for data in iter(lambda: peer.recv(65536), b""):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
except OSError as error:
    sys.exit(error.strerror)
"""
_WITH_PYTHON = """
exec "$(command -v python3 || command -v python || echo 'python3, which this needs')" -I -c "$@"
"""

_Reader = asyncssh.SSHReader[bytes]
_Writer = asyncssh.SSHWriter[bytes]


class _Server(asyncssh.SSHServer):
    def __init__(
        self,
        client: Client,
        job: GpuJob,
        find: Callable[[], Awaitable[Rank]],
        pod_of_rank: PodOfRank,
    ) -> None:
        self._client, self._job, self._find, self._pod_of_rank = client, job, find, pod_of_rank
        self.tasks: set[asyncio.Task[Any]] = set()

    def begin_auth(self, username: str) -> bool:
        return False

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Callable[[_Reader, _Writer], Awaitable[None]]:
        if dest_host.lower() in _OWN_NAMES:
            carry = partial(self._forward, dest_port)
        else:
            carry = partial(self._relay, [dest_host, str(dest_port)])
        return partial(self._connect, f"{dest_host}:{dest_port}", carry)

    def unix_connection_requested(
        self, dest_path: str
    ) -> Callable[[_Reader, _Writer], Awaitable[None]]:
        return partial(self._connect, dest_path, partial(self._relay, [dest_path]))

    async def session(self, stdin: _Reader, stdout: _Writer, stderr: _Writer) -> None:
        channel = cast("asyncssh.SSHServerChannel[bytes]", stdout.channel)
        with suppress(ConnectionError, asyncssh.Error):  # The client has gone.
            try:
                if channel.get_subsystem():
                    raise JobError("the only subsystem is sftp")
                code = await self._while_open(stdout, self._run(channel, stdin, stdout, stderr))
            except (JobError, KubeError) as error:
                end = "\n" if channel.get_terminal_type() is None else "\r\n"
                stderr.write(f"gpujob: {printable(str(error))}{end}".encode())
                code = _FAILED
            channel.exit(code)

    @asynccontextmanager
    async def shell(self) -> AsyncIterator[ShellSession]:
        rank = await self._find()
        wrap = partial(as_rank_words, self._client, self._job, rank)
        async with open_shell(self._client, self._job.namespace, rank, wrap) as session:
            yield session

    async def _run(
        self,
        channel: "asyncssh.SSHServerChannel[bytes]",
        stdin: _Reader,
        stdout: _Writer,
        stderr: _Writer,
    ) -> int:
        term, size = channel.get_terminal_type(), os.terminal_size(channel.get_terminal_size()[:2])
        words = shell_command(channel.get_command() or (), term=term or "", size=size)
        sizes = None if term is None else asyncio.Queue[os.terminal_size]()
        if sizes:
            sizes.put_nowait(size)
        return await self._exec(
            words, stdin, partial(_write, stdout), partial(_write, stderr), sizes
        )

    async def _exec(
        self,
        words: Sequence[str],
        stdin: _Reader,
        stdout: Write,
        stderr: Write,
        sizes: asyncio.Queue[os.terminal_size] | None = None,
    ) -> int:
        client, job, rank = self._client, self._job, await self._find()  # It may have restarted.
        session = with_hangup(client, job.namespace, rank, words) if sizes else nullcontext(words)
        async with session as words:
            with while_running(rank):
                return await run_command(
                    client,
                    rank.pod,
                    await as_rank_words(client, job, rank, words),
                    namespace=job.namespace,
                    container=rank.container,
                    stdin=_input(stdin, sizes),
                    stdout=stdout,
                    stderr=stderr,
                    tty=_each(sizes) if sizes else None,
                )

    async def _connect(
        self,
        address: str,
        carry: Callable[[_Reader, _Writer], Awaitable[int]],
        reader: _Reader,
        writer: _Writer,
    ) -> None:
        try:
            await self._while_open(writer, carry(reader, writer))
        except (JobError, KubeError, TimeoutError) as error:
            why = str(error) or "the rank is not running"
            logger.warning("%s", printable(f"cannot reach {address} from {self._job.name}: {why}"))
        except (ConnectionError, asyncssh.Error):
            pass  # The client has gone.
        finally:
            writer.close()

    async def _forward(self, port: int, reader: _Reader, writer: _Writer) -> int:
        streams = cast(asyncio.StreamReader, reader), cast(asyncio.StreamWriter, writer)
        pod = await self._pod_of_rank.pod()
        await forward_connection(self._client, pod, port, *streams, namespace=self._job.namespace)
        return 0

    async def _relay(self, address: list[str], reader: _Reader, writer: _Writer) -> int:
        complaint = bytearray()

        async def complain(data: bytes) -> None:
            complaint.extend(data)

        words = ["sh", "-c", _WITH_PYTHON, "sh", _RELAY, *address]
        if await self._exec(words, reader, partial(_write, writer), complain):
            raise JobError(complaint.decode(errors="replace").strip())
        return 0

    async def _while_open(self, writer: _Writer, work: Awaitable[int]) -> int:
        """The work's result. It is cancelled if the client closes the channel first."""
        working, closed = asyncio.ensure_future(work), asyncio.create_task(writer.wait_closed())
        self.tasks.add(working)
        working.add_done_callback(self.tasks.discard)
        try:
            await asyncio.wait([working, closed], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else _FAILED
        finally:
            working.cancel()
            closed.cancel()


async def serve(
    client: Client, job: GpuJob, number: int | None, task: str | None, peer: socket.socket
) -> None:
    """Serve the ssh client at the other end of the socket, until it leaves."""
    find = partial(find_rank, client, job, number, task)
    pod_of_rank = PodOfRank(job, await find())
    server = _Server(client, job, find, pod_of_rank)
    server.tasks.add(asyncio.create_task(pod_of_rank.follow(client)))
    try:
        with suppress(ConnectionError, asyncssh.ConnectionLost):
            async with asyncssh.run_server(
                peer,
                config=None,
                server_factory=lambda: server,
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                session_factory=server.session,
                sftp_factory=partial(SftpServer, connect=server.shell),
                allow_scp=True,
                encoding=None,
                line_editor=False,
                agent_forwarding=False,
                gss_host=None,
            ) as connection:
                await connection.wait_closed()
    finally:
        await stop(*server.tasks)


async def serve_stdio(client: Client, job: GpuJob, number: int | None, task: str | None) -> None:
    """Serve on standard input and output.

    AsyncSSH wants a socket, so two threads join one to those streams.
    """
    ours, theirs = socket.socketpair()

    def inward() -> None:
        with suppress(OSError):
            while data := os.read(0, CHUNK):
                theirs.sendall(data)
            theirs.shutdown(socket.SHUT_WR)

    def outward() -> None:
        with suppress(OSError), open(1, "wb", closefd=False) as output:
            while data := theirs.recv(CHUNK):
                output.write(data)
                output.flush()

    for copy in inward, outward:
        threading.Thread(target=copy, daemon=True).start()
    with ours, theirs:
        await serve(client, job, number, task, ours)


async def _input(
    reader: _Reader, sizes: asyncio.Queue[os.terminal_size] | None
) -> AsyncIterator[bytes]:
    """What the client sends. A terminal's new sizes come between it, and go to `sizes`."""
    while True:
        try:
            if data := await reader.read(CHUNK):
                yield data
            elif sizes:  # As under sshd, a terminal stays open after the end of the input.
                await asyncio.Future()
            else:
                return
        except asyncssh.TerminalSizeChanged as change:
            if sizes:
                sizes.put_nowait(os.terminal_size((change.width, change.height)))
        except (asyncssh.BreakReceived, asyncssh.SignalReceived):
            pass  # Kubernetes has no way to pass them on.


async def _each(sizes: asyncio.Queue[os.terminal_size]) -> AsyncIterator[os.terminal_size]:
    while True:
        yield await sizes.get()


async def _write(writer: _Writer, data: bytes) -> None:
    writer.write(data)
    await writer.drain()
