"""The part of a kubelet's API that `kubectl logs` reaches through the API server."""

import contextlib
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import datetime

from aiohttp import web

from gpujob.local.node.container import Container
from gpujob.local.node.logs import Log, Selection
from gpujob.local.pki import LOOPBACK

FindContainer = Callable[[str, str, str], Container | None]  # By namespace, pod and name.


@contextlib.asynccontextmanager
async def serving_logs(find: FindContainer, tls: ssl.SSLContext) -> AsyncIterator[int]:
    """Serve on a free loopback port, and give its number."""

    async def logs(request: web.Request) -> web.StreamResponse:
        namespace, pod, name = request.match_info.values()
        log = _choose(find(namespace, pod, name), name, pod, "previous" in _flags(request.query))
        return await _send(log, request)

    async def refuse(_: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="the local cluster's node serves nothing but logs")

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/{path:.*}", refuse)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls, backlog=1024).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _choose(container: Container | None, name: str, pod: str, previous: bool) -> Log:
    """The texts are a kubelet's, because clients look for them."""
    if container is None:
        raise web.HTTPNotFound(text=f'pod "{pod}" does not exist')
    if log := container.previous_log if previous else container.log:
        return log
    subject = f'container "{name}" in pod "{pod}"'
    if previous:
        raise web.HTTPBadRequest(text=f"previous terminated {subject} not found")
    if reason := container.status.waiting_reason:
        raise web.HTTPBadRequest(text=f"{subject} is waiting to start: {reason}")
    raise web.HTTPBadRequest(text=f"{subject} is terminated")


async def _send(log: Log, request: web.Request) -> web.StreamResponse:
    query = request.query
    try:
        selection = Selection(
            follow="follow" in _flags(query),
            timestamps="timestamps" in _flags(query),
            tail_lines=int(query["tailLines"]) if "tailLines" in query else None,
            since_ns=_since_ns(query),
        )
        allowance = int(query["limitBytes"]) if "limitBytes" in query else math.inf
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from None

    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    async with contextlib.aclosing(log.read(selection)) as chunks:
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in chunks:
                await response.write(chunk[: int(min(len(chunk), allowance))])
                if (allowance := allowance - len(chunk)) <= 0:
                    break
    return response


def _flags(query: Mapping[str, str]) -> set[str]:
    return {name for name, value in query.items() if value in ("true", "1")}


def _since_ns(query: Mapping[str, str]) -> int:
    if "sinceTime" in query:
        return int(datetime.fromisoformat(query["sinceTime"]).timestamp()) * 10**9
    if "sinceSeconds" in query:
        return time.time_ns() - int(query["sinceSeconds"]) * 10**9
    return 0
