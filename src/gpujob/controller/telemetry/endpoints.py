"""/healthz, /readyz and /metrics.

They are served on the controller's own event loop, so a loop that hangs fails the probes too.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from gpujob.controller.telemetry.monitor import Monitor

logger = logging.getLogger(__name__)


class CannotListen(Exception):
    """The address is taken, or is not one of this machine's."""


@asynccontextmanager
async def endpoints(monitor: Monitor, host: str, port: int) -> AsyncIterator[None]:
    """Serve health checks and metrics during the block. An empty host means every interface."""

    async def healthz(_: web.Request) -> web.Response:
        return _verdict(monitor.why_unhealthy())

    async def readyz(_: web.Request) -> web.Response:
        return _verdict(monitor.why_unready())

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(monitor.registry), headers={"Content-Type": content_type})

    app = web.Application()
    app.add_routes(web.get(f"/{route.__name__}", route) for route in (healthz, readyz, metrics))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise CannotListen(f"cannot listen on {host}:{port}: {error.strerror}") from error
        logger.info("Health and metrics are on port %d", runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
