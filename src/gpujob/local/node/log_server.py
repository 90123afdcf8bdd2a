"""The part of a kubelet's API that `kubectl logs` reaches through the API server."""

import contextlib
import math
import time
from collections.abc import Mapping
from datetime import datetime

from aiohttp import web

from gpujob.local.node.container import Container
from gpujob.local.node.logs import Log, LogOptions


async def serve_logs(
    container: Container, pod: str, request: web.Request, flags: set[str]
) -> web.StreamResponse:
    return await _send(_choose(container, pod, "previous" in flags), request, flags)


def _choose(container: Container, pod: str, previous: bool) -> Log:
    """The log that was asked for. A refusal has a kubelet's words, which clients look for."""
    if log := container.previous_log if previous else container.log:
        return log
    subject = f'container "{container.status.name}" in pod "{pod}"'
    if previous:
        raise web.HTTPBadRequest(text=f"previous terminated {subject} not found")
    if reason := container.status.waiting_reason:
        raise web.HTTPBadRequest(text=f"{subject} is waiting to start: {reason}")
    raise web.HTTPBadRequest(text=f"{subject} is terminated")


async def _send(log: Log, request: web.Request, flags: set[str]) -> web.StreamResponse:
    query = request.query
    try:
        selection = LogOptions(
            follow="follow" in flags,
            timestamps="timestamps" in flags,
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


def _since_ns(query: Mapping[str, str]) -> int:
    if "sinceTime" in query:
        return int(datetime.fromisoformat(query["sinceTime"]).timestamp()) * 10**9
    if "sinceSeconds" in query:
        return time.time_ns() - int(query["sinceSeconds"]) * 10**9
    return 0
