"""Probes and hooks: acting on a running container from outside."""

import asyncio
import socket
from collections.abc import AsyncGenerator

import aiohttp

from gpujob.local.node.objects import ContainerSpec, Handler, HttpGet, Probe
from gpujob.local.node.runtime import ContainerProcess

_EAGER_SECONDS = 0.5


class Prober:
    def __init__(self, container: ContainerSpec, process: ContainerProcess, address: str) -> None:
        self._ports = {port.name: port.container_port for port in container.ports}
        self._process = process
        self._address = address

    async def verdicts(self, probe: Probe, *, eager: bool = False) -> AsyncGenerator[bool]:
        """Probe for ever, and give each result that has reached its threshold.

        An eager probe does not wait a whole period until it first passes, as a kubelet's
        readiness probe need not.
        """
        await asyncio.sleep(probe.initial_delay_seconds)
        last, streak = False, 0
        while True:
            passed = await self.attempt(probe, probe.timeout_seconds)
            last, streak = passed, streak + 1 if passed == last else 1
            if streak >= (probe.success_threshold if passed else probe.failure_threshold):
                yield passed
            eager = eager and not passed
            await asyncio.sleep(_EAGER_SECONDS if eager else probe.period_seconds)

    async def attempt(self, action: Handler, seconds: float | None = None) -> bool:
        try:
            async with asyncio.timeout(seconds):
                if action.exec:
                    return await self._process.execute(action.exec.command)
                if action.http_get:
                    return await self._get(action.http_get)
                if action.tcp_socket:
                    await self._connect(action.tcp_socket.port)
                if action.sleep:
                    await asyncio.sleep(action.sleep.seconds)
        except (OSError, ValueError, aiohttp.ClientError):
            return False
        return True

    async def _connect(self, port: int | str) -> None:
        with self._socket() as connection:
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, self._locate(port))

    async def _get(self, request: HttpGet) -> bool:
        host, port = self._locate(request.port)
        origin = f"{request.scheme.lower()}://{host}:{port}"
        connector = aiohttp.TCPConnector(ssl=False, socket_factory=lambda _: self._socket())
        async with (
            aiohttp.ClientSession(connector=connector) as session,
            session.get(
                f"{origin}/{request.path.removeprefix('/')}",
                headers=[(header.name, header.value) for header in request.http_headers],
                allow_redirects=False,
            ) as response,
        ):
            return 200 <= response.status < 400

    def _socket(self) -> socket.socket:
        return self._process.open_socket(socket.AF_INET)

    def _locate(self, port: int | str) -> tuple[str, int]:
        return self._process.locate(self._address, int(self._ports.get(str(port), port)))
