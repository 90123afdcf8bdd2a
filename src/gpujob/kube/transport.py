"""HTTP to one API server: connections, authentication, and the retries that are always safe.

This is the only module that knows aiohttp, and none of its exceptions get past it.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from gpujob.kube.config import Config
from gpujob.kube.credentials import ClientCertificate, CredentialCache, Credentials
from gpujob.kube.errors import ConfigError, Unreachable, api_error
from gpujob.kube.proxies import proxy_for
from gpujob.kube.tls import tls_context

_CONNECTIONS = 64  # For ordinary requests. Streams have a pool of their own, with no limit.
_CONNECT_SECONDS = 10
REPLY_SECONDS = 70  # The server gives up after 60 s, and its answer says more than our timeout.
_RETRIES = 5
_LONGEST_RETRY_AFTER = 30

_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str  # Already quoted.
    query: Mapping[str, str | int | None] = field(default_factory=dict)  # None is left out.
    body: bytes | None = None
    content_type: str = "application/json"


class Transport:
    def __init__(self, config: Config) -> None:
        self._cluster = config.cluster
        self._server = _parse_server(config.cluster.server)
        self._proxy = proxy_for(self._server, config.cluster.proxy_url)
        self._headers = (("User-Agent", "gpujob"), *config.impersonation)
        self._credentials = CredentialCache(config.credentials)
        self._tls: tuple[ClientCertificate | None, ssl.SSLContext] | None = None
        self._pools: dict[int, aiohttp.ClientSession] = {}
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        for pool in self._pools.values():
            await pool.close()

    async def call(self, request: Request) -> bytes:
        """The body of a successful reply."""
        try:
            async with await self._open(request, self._pool(_CONNECTIONS), REPLY_SECONDS) as reply:
                return await reply.read()
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    async def stream(self, request: Request, silence: float | None) -> AsyncGenerator[bytes]:
        """The body of a successful reply as it arrives, with at most `silence` between chunks."""
        try:
            async with await self._open(request, self._pool(0), silence) as reply:
                async for chunk in reply.content.iter_any():
                    yield chunk
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    async def _open(
        self, request: Request, pool: aiohttp.ClientSession, silence: float | None
    ) -> aiohttp.ClientResponse:
        """Send the request, again only where the server has said that it did nothing."""
        retries, reloaded = 0, False
        while True:
            credentials = await self._credentials.get()
            reply = await self._send(request, credentials, pool, silence)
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

    async def _send(
        self,
        request: Request,
        credentials: Credentials,
        pool: aiohttp.ClientSession,
        silence: float | None,
    ) -> aiohttp.ClientResponse:
        headers = [*self._headers, ("Accept", "application/json, */*")]
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        query = urlencode({key: value for key, value in request.query.items() if value is not None})
        return await pool.request(
            request.method,
            URL(f"{self._cluster.server}{request.path}?{query}", encoded=True),
            data=request.body,
            headers=headers,
            ssl=self._tls_context(credentials.certificate),
            server_hostname=self._cluster.tls_server_name or None,
            proxy=self._proxy,
            allow_redirects=False,
            # No total: waiting for a free connection in a burst is not the server's failure.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=silence),
            middlewares=(self._at_most_once,) if request.method in ("PUT", "DELETE") else (),
        )

    async def _at_most_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Hide a broken connection from aiohttp, which would repeat a PUT or a DELETE.

        The second try would report a write that succeeded as a conflict, or delete a namesake.
        """
        try:
            return await send(request)
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    def _pool(self, limit: int) -> aiohttp.ClientSession:
        # Made on first use, because a session needs a running loop and `connect` does not.
        if self._closed:
            raise RuntimeError("the client is closed")
        if limit not in self._pools:
            self._pools[limit] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=limit), cookie_jar=aiohttp.DummyCookieJar()
            )
        return self._pools[limit]

    def _tls_context(self, certificate: ClientCertificate | None) -> ssl.SSLContext:
        # Connections are pooled by context, so a renewed certificate gets new connections.
        if self._tls is None or self._tls[0] != certificate:
            self._tls = certificate, tls_context(self._cluster, certificate)
        return self._tls[1]

    def _unreachable(self, error: Exception) -> Unreachable:
        return Unreachable(f"cannot reach the cluster at {self._cluster.server}: {_cause(error)}")


def _parse_server(server: str) -> URL:
    try:
        url = URL(server)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"the cluster's server {server!r} is not an HTTP or HTTPS address")
    return url


def _retry_after(request: Request, reply: aiohttp.ClientResponse) -> int | None:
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
