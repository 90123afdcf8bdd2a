"""The part of a kubelet's API that clients reach through the API server."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from gpujob.local.node.container import Container
from gpujob.local.node.links import Links
from gpujob.local.node.log_server import serve_logs
from gpujob.local.node.pod_worker import PodWorker
from gpujob.local.node.runtime import ContainerProcess
from gpujob.local.node.stream_server import serve_attach, serve_exec, serve_port
from gpujob.local.pki import LOOPBACK

FindWorker = Callable[[str, str], PodWorker | None]  # By namespace and pod.

_LONGEST_URL = 1024 * 1024  # As for a kubelet. A command travels in it.


@contextlib.asynccontextmanager
async def serving(find: FindWorker, links: Links, tls: ssl.SSLContext) -> AsyncIterator[int]:
    """Serve on a free loopback port, and give its number. `tls` is what keeps others out."""

    def named(request: web.Request) -> list[Container]:
        """The container in the path, or else all of the pod's."""
        namespace, pod, *name = request.match_info.values()
        containers = worker.containers if (worker := find(namespace, pod)) else {}
        found = [each for key, each in containers.items() if name in ([], [key])]
        if not found:
            raise web.HTTPNotFound(text=f'pod "{pod}" does not exist')
        return found

    async def logs(request: web.Request) -> web.StreamResponse:
        [container] = named(request)
        return await serve_logs(container, request.match_info["pod"], request, _flags(request))

    async def execute(request: web.Request) -> web.StreamResponse:
        return await serve_exec(_running(named(request)), request, _flags(request))

    async def attach(request: web.Request) -> web.StreamResponse:
        [container] = named(request)
        console = _running([container]).console
        assert container.log
        return await serve_attach(console, container.log, request)

    async def forward(request: web.Request) -> web.StreamResponse:
        return await serve_port(_running(named(request)), request)

    async def refuse(_: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(
            text="the local cluster's node serves only logs, exec, attach and `gpujob port-forward`"
        )

    @web.middleware
    async def while_connected(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Serve nothing from a disconnected node. Its open requests go silent, and then break."""
        worker = find(*(request.match_info.get(key, "") for key in ("namespace", "pod")))
        node = worker.pod.spec.node_name if worker else ""
        await links.until_connected(node)
        work = asyncio.ensure_future(handler(request))
        cut = asyncio.ensure_future(links.until_cut(node))
        try:
            await asyncio.wait([work, cut], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
        finally:
            cut.cancel()
            work.cancel()
        await links.until_connected(node)
        if request.transport:
            request.transport.abort()
        raise asyncio.CancelledError

    app = web.Application(middlewares=[while_connected])
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_get("/exec/{namespace}/{pod}/{container}", execute)
    app.router.add_get("/attach/{namespace}/{pod}/{container}", attach)
    app.router.add_get("/portForward/{namespace}/{pod}", forward)
    app.router.add_route("*", "/{path:.*}", refuse)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        max_line_size=_LONGEST_URL,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls, backlog=1024).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _running(containers: Iterable[Container]) -> ContainerProcess:
    for container in containers:
        if container.process:
            return container.process
    raise web.HTTPBadRequest(text="the container is not running")


def _flags(request: web.Request) -> set[str]:
    return {name for name, value in request.query.items() if value in ("true", "1")}
