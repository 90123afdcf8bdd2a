"""A loopback proxy in front of a real API server, which records traffic and breaks it on request.

    with Proxy(control_plane.kubeconfig, tmp_path) as proxy:
        start_the_code_under_test(proxy.kubeconfig)
        proxy.lose_reply("patch", "gpujobs/status")
        with proxy.hold("pods"):
            ...
        assert len(proxy.requests("create", "pods")) == 1

Requests are chosen as in RBAC: by verb (get, list, watch, create, update, patch, delete) and by
resource ("pods", "gpujobs/status"). None means any. The proxy runs on a thread of its own, and
synchronous and asynchronous tests use it alike.
"""

import asyncio
import json
import math
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from gpujob.kube.config import load_config
from gpujob.kube.portforward import DATA, ERROR
from gpujob.kube.tls import tls_context
from gpujob.kube.websocket import CHUNK, V4
from gpujob.local.pki import LOOPBACK, Pki

_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?P<subresource>/.+)?"
)
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_FORWARDED = re.compile("accept|content-type|impersonate-.*|retry-after|user-agent", re.IGNORECASE)


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes
    authorization: str = ""
    status: int | None = None  # The API server's answer; None until then, or if it never saw this.

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def resource(self):
        parts = _PATH.fullmatch(self.path)
        return parts["plural"] + (parts["subresource"] or "") if parts else ""

    @property
    def verb(self):
        if self.method != "GET":
            return _WRITES.get(self.method)
        if self.query.get("watch") in ("true", "1"):
            return "watch"
        parts = _PATH.fullmatch(self.path)
        return "list" if parts and not parts["name"] else "get"

    def matches(self, verb, resource):
        return verb in (None, self.verb) and resource in (None, self.resource)


@dataclass
class Fault:
    """In force until it has hit `times` requests, is lifted, or its `with` block ends."""

    verb: str | None
    resource: str | None
    where: Callable[[Request], bool] | None = None
    times: float = math.inf
    hits: int = 0

    def applies_to(self, request):
        return (
            self.hits < self.times
            and request.matches(self.verb, self.resource)
            and (self.where is None or self.where(request))
        )

    def lift(self):
        self.times = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lift()


@dataclass(eq=False)
class _Connection:
    request: Request
    transport: asyncio.Transport
    silent: bool = False
    torn: bool = False


class Proxy:
    def __init__(self, upstream_kubeconfig: Path, folder: Path):
        folder = Path(tempfile.mkdtemp(prefix="proxy-", dir=folder))
        self.kubeconfig = folder / "kubeconfig"
        self._pki = Pki(folder / "pki")  # It acts as an administrator, so strangers are refused.
        self._upstream = load_config(upstream_kubeconfig, None)
        self._requests = []
        self._connections = set()
        self._failures = []
        self._losses = []
        self._delays = []
        self.node = None
        """If set, its `address_of(pod, port)` and `log_of(pod)` stand in for a kubelet's API."""

    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=self._run, args=[started], daemon=True)
        self._thread.start()
        self._pki.write_kubeconfig(self.kubeconfig, f"https://{LOOPBACK}:{started.result()}")
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def requests(self, verb=None, resource=None):
        """The requests so far, oldest first, including those that were made to fail."""
        return [request for request in self._requests[:] if request.matches(verb, resource)]

    def clear(self):
        """Forget the requests so far."""
        self._requests.clear()

    def watching(self, resource=None):
        """Whether a watch is open and has not been silenced."""
        return any(not watch.silent and watch.request.status for watch in self._open(resource))

    def fail(self, verb=None, resource=None, *, status=500, times=1, where=None, retry_after=None):
        """Answer with an error, or for `status=None` hang up. The API server sees nothing."""
        fault = Fault(verb, resource, where, times)
        self._failures.append((fault, status, retry_after))
        return fault

    def lose_reply(self, verb=None, resource=None, *, times=1, where=None):
        """Let the request take effect, then hang up."""
        fault = Fault(verb, resource, where, times)
        self._losses.append(fault)
        return fault

    def delay(self, resource, seconds):
        """Deliver events this much later, on open and future watches. Lists are not delayed."""
        fault = Fault("watch", resource)
        self._delays.append((fault, seconds))
        return fault

    def hold(self, resource=None):
        """Keep events back until the fault is lifted."""
        return self.delay(resource, math.inf)

    def is_holding(self, resource):
        """Whether `hold` keeps this resource's events back."""
        holds = (fault for fault, seconds in self._delays if seconds == math.inf and fault.times)
        return any(fault.resource in (None, resource) for fault in holds)

    def silence(self, resource=None):
        """The watches that are open now stay open and deliver nothing more. New ones work."""
        for watch in self._open(resource):
            watch.silent = True

    def cut(self, resource=None):
        """Break the watches that are open now."""
        for watch in self._open(resource):
            watch.silent = True  # At once: the other thread may not run for a while.
            self._loop.call_soon_threadsafe(watch.transport.abort)

    def tear(self, resource=None):
        """Break the watches that are open now in the middle of their next event."""
        for watch in self._open(resource):
            watch.torn = True

    def cut_port_forwards(self, *, in_silence=False):
        """Break those that are open now. In silence, as a load balancer does, neither end hears."""
        for each in self._connections.copy():
            if each.request.resource == "pods/portforward":
                each.silent = True
                if not in_silence:
                    self._loop.call_soon_threadsafe(each.transport.abort)

    def _open(self, resource):
        return [c for c in self._connections.copy() if c.request.matches("watch", resource)]

    def _run(self, started):
        try:
            asyncio.run(self._serve(started))
        except Exception as error:
            started.set_exception(error)

    async def _serve(self, started):
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        credentials = await self._upstream.credentials()
        tls = tls_context(self._upstream.cluster, credentials.certificate)
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls), timeout=aiohttp.ClientTimeout()
        ) as self._session:
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, 0, ssl_context=self._pki.server_context()).start()
            started.set_result(runner.addresses[0][1])
            await self._stopping.wait()
            for handler in runner.server.connections:
                if handler.transport:
                    handler.transport.abort()
            await runner.cleanup()

    async def _handle(self, incoming):
        transport = incoming.transport
        body = await incoming.read()
        request = Request(incoming.method, incoming.path, dict(incoming.query), body)
        request.authorization = incoming.headers.get("Authorization", "")
        connection = _Connection(request, transport)
        self._requests.append(request)
        self._connections.add(connection)
        try:
            for fault, status, retry_after in self._failures:
                if _hit(fault, request):
                    return _refusal(status, retry_after) if status else await _hang_up(connection)
            pod = request.path.split("/")[-2] if self.node else None
            port = pod and request.resource == "pods/portforward" and request.query.get("ports")
            if port and (address := self.node.address_of(pod, int(port))):
                return await _forward_port(incoming, connection, address)
            if pod and request.resource == "pods/log" and (log := self.node.log_of(pod)):
                return web.Response(text=log)
            return await self._forward(incoming, connection)
        except (aiohttp.ClientError, OSError):
            return await _hang_up(connection)
        finally:
            self._connections.remove(connection)

    async def _forward(self, incoming, connection):
        request = connection.request
        async with self._session.request(
            request.method,
            URL(self._upstream.cluster.server + incoming.raw_path, encoded=True),
            data=request.body or None,
            headers=_forwarded(incoming.headers),
        ) as reply:
            request.status = reply.status
            if any(_hit(fault, request) for fault in self._losses):
                return await _hang_up(connection)
            outgoing = web.StreamResponse(status=reply.status, headers=_forwarded(reply.headers))
            await outgoing.prepare(incoming)
            await self._relay(reply, outgoing, connection)
            return outgoing

    async def _relay(self, reply, outgoing, connection):
        # Reading runs ahead of writing, so that the delays of successive events do not add up.
        arrivals = asyncio.Queue()

        async def read():
            try:
                async for chunk in reply.content.iter_any():
                    arrivals.put_nowait((time.monotonic(), chunk))
            finally:
                arrivals.put_nowait((time.monotonic(), None))

        reading = asyncio.create_task(read())
        try:
            while True:
                arrived, chunk = await arrivals.get()
                while time.monotonic() < arrived + self._delay_of(connection):
                    await asyncio.sleep(0.01)
                if chunk is None:
                    return await reading
                if connection.torn:
                    await outgoing.write(chunk[: len(chunk) // 2])
                    await asyncio.sleep(0.01)  # Aborting drops whatever has not been sent.
                    return await _hang_up(connection)
                await outgoing.write(chunk)
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    def _delay_of(self, connection):
        if connection.silent:
            return math.inf
        request = connection.request
        return max((delay for fault, delay in self._delays if fault.applies_to(request)), default=0)


async def _forward_port(incoming, connection, address):
    """Serve a port-forward as a kubelet would."""
    client = web.WebSocketResponse(protocols=[V4])
    await client.prepare(incoming)
    for channel in DATA, ERROR:
        await client.send_bytes(
            bytes([channel]) + int(incoming.query["ports"]).to_bytes(2, "little")
        )
    try:
        reader, writer = await asyncio.open_connection(*address)
    except OSError:
        await client.send_bytes(bytes([ERROR]) + b"connection refused")
        return client

    async def outward():
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                if not connection.silent:
                    await client.send_bytes(bytes([DATA]) + data)
        await client.close()

    sending = asyncio.create_task(outward())
    try:
        async for message in client:
            if message.type is aiohttp.WSMsgType.BINARY and not connection.silent:
                writer.write(message.data[1:])
    finally:
        sending.cancel()
        writer.close()
    return client


def _hit(fault, request):
    applies = fault.applies_to(request)
    fault.hits += bool(applies)
    return applies


def _forwarded(headers):
    return [(name, value) for name, value in headers.items() if _FORWARDED.fullmatch(name)]


def _refusal(status, retry_after):
    message = f"the test's proxy refused this with HTTP {status}"
    body = {"apiVersion": "v1", "kind": "Status", "code": status, "message": message}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(body, status=status, headers=headers)


async def _hang_up(connection):
    connection.transport.abort()
    await asyncio.Event().wait()  # Losing the connection cancels the handler.
