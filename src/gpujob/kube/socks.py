"""Connections through a SOCKS5 proxy, such as that of `ssh -D`.

aiohttp has no public hook for this, and aiohttp-socks would ignore `tls-server-name`.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from python_socks import ProxyConnectionError, ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

from gpujob.kube.errors import Unreachable

_DEFAULT_PORT = 1080


class SocksConnector(aiohttp.TCPConnector):
    def __init__(self, proxy: URL, opened: Callable[[socket.socket], None], **options: Any) -> None:
        super().__init__(**options)
        self._socks, self._opened = proxy, opened

    async def _create_direct_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout, **_: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        host, tls = req.url.raw_host or "", self._get_ssl_context(req)
        self._opened(tunnel := await self._tunnel(host, req.port or 0, timeout.sock_connect))
        return await self._wrap_existing_connection(
            self._factory,
            req=req,
            timeout=timeout,
            sock=tunnel,
            ssl=tls,
            server_hostname=(req.server_hostname or host) if tls else None,
        )

    async def _tunnel(self, host: str, port: int, seconds: float | None) -> socket.socket:
        """Connect through the proxy. As with kubectl, the proxy resolves the cluster's name."""
        url = self._socks
        address = url.host or "", url.port or _DEFAULT_PORT
        proxy = Proxy(ProxyType.SOCKS5, *address, url.user, url.password, rdns=True)
        where = f"cannot reach the cluster at {host}:{port}: the proxy at {address[0]}:{address[1]}"
        try:
            return await proxy.connect(host, port, seconds)
        except ProxyConnectionError as error:
            raise Unreachable(f"{where} cannot be reached") from error
        except ProxyError as error:
            raise Unreachable(f"{where} gave no connection ({error})") from error
