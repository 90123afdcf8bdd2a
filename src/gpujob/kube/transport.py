"""HTTP to one API server: connections, authentication, and the retries that are always safe.

Only this module, `socks` and `websocket` know aiohttp, and none of its exceptions get past them.
"""

import asyncio
import os
import socket
import ssl
import time
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from gpujob.kube.config import Config
from gpujob.kube.credentials import ClientCertificate, CredentialCache, Credentials
from gpujob.kube.errors import ConfigError, Fenced, KubeError, Unauthorized, Unreachable, api_error
from gpujob.kube.fence import Fence
from gpujob.kube.proxies import SOCKS_SCHEMES, proxy_for
from gpujob.kube.request import ANY_JSON, Exchange, HttpRequest
from gpujob.kube.tls import tls_context

_CONNECTIONS = 64  # For ordinary requests. Streams have a pool of their own, with no limit.
_REPLY_BUFFER_BYTES = 256 * 1024
_STREAM_BUFFER_BYTES = 8 * 1024  # Twice this waits for a slow reader, in each of many streams.
_WRITE_BYTES = 16 * 1024
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 80  # The server closes a connection after 90, and a new one costs a handshake.
_REPLY_SECONDS = 70  # The server gives up after 60 s, and its answer says more than our timeout.
_TURNS_TO_CLOSE = 3  # Of the event loop, to read a socket's end and drop its transport.
_RETRIES = 5
_LONGEST_RETRY_AFTER = 30

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class _Body(aiohttp.BytesPayload):
    """Is written in parts, since a connection keeps a TLS buffer as large as its largest write.

    It checks the fence with nothing left to await before the socket. The wait for credentials, a
    free connection or a handshake can outlast any deadline. The server does nothing for a write
    until it has the whole body.
    """

    def __init__(self, body: bytes, fence: Fence | None) -> None:
        super().__init__(body)
        self._body, self._fence = body, fence

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        for start in range(0, len(self._body), _WRITE_BYTES):
            if self._fence:
                self._fence.check()
            await writer.write(self._body[start : start + _WRITE_BYTES])


class Transport:
    def __init__(self, config: Config, fence: Fence | None = None) -> None:
        self.config = config
        self.observers: list[Callable[[Exchange], None]] = []
        self._fence = fence
        self._cluster = config.cluster
        self._server = _parse_server(config.cluster.server)
        proxy = proxy_for(self._server, config.cluster.proxy_url)
        self._socks = proxy if proxy and proxy.scheme in SOCKS_SCHEMES else None
        self._proxy = None if self._socks else proxy
        self._headers = (("User-Agent", "gpujob"), *config.impersonation)
        self._credentials = CredentialCache(config.credentials)
        self._tls: tuple[ClientCertificate | None, ssl.SSLContext] | None = None
        self._pools: dict[int, aiohttp.ClientSession] = {}
        self._sockets = weakref.WeakSet[socket.socket]()
        self._closed = False

    def fork(self, fence: Fence | None) -> "Transport":
        twin = Transport(self.config, fence or self._fence)
        twin.observers, twin._credentials = self.observers, self._credentials
        return twin

    async def close(self) -> None:
        self._closed = True
        for pool in self._pools.values():
            await pool.close()
        # A request that was cancelled has left its pool, and is closing TLS politely. That waits
        # for the server, and could outlast the event loop.
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for _ in range(_TURNS_TO_CLOSE):
            await asyncio.sleep(0)

    async def call(self, request: HttpRequest) -> bytes:
        """The body of a successful reply."""
        if self._fence is None or request.body is None:
            return await self._call(request)
        self._fence.check()
        return await self._fence.see_through(self._call(request))

    async def _call(self, request: HttpRequest) -> bytes:
        try:
            async with await self._open(request, self._pool(_CONNECTIONS), _REPLY_SECONDS) as reply:
                return await reply.read()
        except NETWORK_ERRORS as error:
            raise self._translate(error) from error

    async def stream(self, request: HttpRequest, silence: float | None) -> AsyncGenerator[bytes]:
        """The body of a successful reply as it arrives, with at most `silence` between chunks."""
        try:
            async with await self._open(request, self._pool(0), silence) as reply:
                try:
                    async for chunk in reply.content.iter_any():
                        yield chunk
                finally:
                    # Closing TLS politely would wait for the server.
                    if reply.connection and reply.connection.transport:
                        reply.connection.transport.abort()
        except NETWORK_ERRORS as error:
            raise self._translate(error) from error

    async def websocket(
        self, request: HttpRequest, protocols: tuple[str, ...]
    ) -> aiohttp.ClientWebSocketResponse:
        """Upgrade a GET, to the first of the protocols that the server speaks."""
        credentials = await self._credentials.get()
        try:
            return await self._upgrade(request, protocols, credentials)
        except Unauthorized:
            self._credentials.reject(credentials)
        return await self._upgrade(request, protocols, await self._credentials.get())

    async def _upgrade(
        self, request: HttpRequest, protocols: tuple[str, ...], credentials: Credentials
    ) -> aiohttp.ClientWebSocketResponse:
        try:
            return await self._pool(0).ws_connect(
                self._url(request),
                protocols=protocols,
                headers=self._headers_for(credentials),
                ssl=self._tls_context(credentials.certificate),
                server_hostname=self._cluster.tls_server_name or None,
                proxy=self._proxy,
            )
        except NETWORK_ERRORS as error:
            raise self._translate(error) from error

    async def _open(
        self, request: HttpRequest, pool: aiohttp.ClientSession, silence: float | None
    ) -> aiohttp.ClientResponse:
        """Send the request, again only where the server has said that it did nothing."""
        retries, reloaded = 0, False
        while True:
            credentials = await self._credentials.get()
            send = self._send_observed if self.observers else self._send
            reply = await send(request, credentials, pool, silence)
            if reply.status < 300:
                return reply
            async with reply:
                refusal = await reply.read()
            if reply.status == 401 and not reloaded:
                self._credentials.reject(credentials)
                reloaded = True
            elif retries < _RETRIES and (delay := _retry_after(request, reply)) is not None:
                retries += 1
                await asyncio.sleep(delay)
            else:
                raise api_error(refusal, request.path, reply.status)

    async def _send_observed(
        self,
        request: HttpRequest,
        credentials: Credentials,
        pool: aiohttp.ClientSession,
        silence: float | None,
    ) -> aiohttp.ClientResponse:
        started = time.monotonic()
        try:
            reply = await self._send(request, credentials, pool, silence)
        except Exception:
            self._report(request.exchange(None, time.monotonic() - started))
            raise
        self._report(request.exchange(reply.status, time.monotonic() - started))
        return reply

    def _report(self, exchange: Exchange) -> None:
        for observer in self.observers:
            observer(exchange)

    async def _send(
        self,
        request: HttpRequest,
        credentials: Credentials,
        pool: aiohttp.ClientSession,
        silence: float | None,
    ) -> aiohttp.ClientResponse:
        headers = self._headers_for(credentials, request.accept)
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        return await pool.request(
            request.method,
            self._url(request),
            data=request.body and _Body(request.body, self._fence),
            headers=headers,
            ssl=self._tls_context(credentials.certificate),
            server_hostname=self._cluster.tls_server_name or None,
            proxy=self._proxy,
            allow_redirects=False,
            # No total: waiting for a free connection in a burst is not the server's failure.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=silence),
            middlewares=(self._at_most_once,) if request.method in ("PUT", "DELETE") else (),
        )

    def _url(self, request: HttpRequest) -> URL:
        query = {key: value for key, value in request.query.items() if value is not None}
        address = f"{self._cluster.server}{request.path}?{urlencode(query, doseq=True)}"
        return URL(address, encoded=True)

    def _headers_for(
        self, credentials: Credentials, accept: str = ANY_JSON
    ) -> list[tuple[str, str]]:
        headers = [*self._headers, ("Accept", accept)]
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        return headers

    async def _at_most_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Hide a broken connection from aiohttp, which would repeat a PUT or a DELETE.

        The second try would report a write that succeeded as a conflict, or delete a namesake.
        """
        try:
            return await send(request)
        except NETWORK_ERRORS as error:
            raise self._translate(error) from error

    def _pool(self, limit: int) -> aiohttp.ClientSession:
        # Made on first use, because a session needs a running loop and `connect` does not.
        if self._closed:
            raise RuntimeError("the client is closed")
        if limit not in self._pools:
            self._pools[limit] = aiohttp.ClientSession(
                connector=self._connector(limit=limit, keepalive_timeout=_IDLE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=_REPLY_BUFFER_BYTES if limit else _STREAM_BUFFER_BYTES,
                # For a WebSocket, which cannot set these two as other requests do.
                timeout=aiohttp.ClientTimeout(
                    sock_connect=_CONNECT_SECONDS, sock_read=_REPLY_SECONDS
                ),
                middlewares=(_explain_refused_upgrade,),
            )
        return self._pools[limit]

    def _connector(self, **options: Any) -> aiohttp.TCPConnector:
        if self._socks is None:
            return aiohttp.TCPConnector(socket_factory=self._new_socket, **options)
        from gpujob.kube.socks import SocksConnector  # Few need it, and all would wait for it.

        return SocksConnector(self._socks, self._sockets.add, **options)

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        self._sockets.add(made := socket.socket(*address[:3]))
        return made

    def _tls_context(self, certificate: ClientCertificate | None) -> ssl.SSLContext:
        # Connections are pooled by context, so a renewed certificate gets new connections.
        if self._tls is None or self._tls[0] != certificate:
            self._tls = certificate, tls_context(self._cluster, certificate)
        return self._tls[1]

    def _translate(self, error: Exception) -> KubeError:
        if isinstance(error.__cause__, Fenced):  # aiohttp wraps whatever a body raises.
            return Fenced(str(error.__cause__))
        ours = Unreachable(f"cannot reach the cluster at {self._cluster.server}: {_cause(error)}")
        ours.silent = isinstance(error, aiohttp.SocketTimeoutError)
        return ours


async def _explain_refused_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would throw away the body, which says why, or follow a redirect."""
    reply = await send(request)
    if reply.status == 101:
        return reply
    async with reply:
        raise api_error(await reply.read(), request.url.path, reply.status)


def _parse_server(server: str) -> URL:
    try:
        url = URL(server)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"the cluster's server {server!r} is not an HTTP or HTTPS address")
    return url


def _retry_after(request: HttpRequest, reply: aiohttp.ClientResponse) -> int | None:
    """How long to wait before trying again, or None to give up."""
    # A write that timed out inside the server carries the header too, and may yet take effect.
    safe = reply.status == 429 or (reply.status >= 500 and request.method == "GET")
    seconds = reply.headers.get("Retry-After", "")
    if safe and seconds.isdecimal() and int(seconds) <= _LONGEST_RETRY_AFTER:
        return int(seconds)
    return None


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "it did not answer in time"
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"its certificate is not trusted ({why})"
        case aiohttp.ClientSSLError():
            return f"the TLS handshake failed ({error.os_error})"
        case aiohttp.ClientProxyConnectionError():
            return f"the proxy at {error.host}:{error.port} cannot be reached"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered with HTTP {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return "its name does not resolve"
        case aiohttp.ClientConnectorError(errno=int(number)):
            return os.strerror(number).lower()
        case _:
            return "the connection broke before the reply was complete"
