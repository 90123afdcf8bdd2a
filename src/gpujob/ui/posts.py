"""What a page posts to: the actions on a job, and the downloads."""

import io
import posixpath
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import quote

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from gpujob import Gap, GpuJob, JobError, KubeError
from gpujob.sdk import collecting_warnings, printable
from gpujob.sdk.insight import write_csv
from gpujob.ui.address import WebAddress
from gpujob.ui.screens import logs, usage
from gpujob.ui.site import Site

SITE = web.AppKey("site", Site)
ROUTES = web.RouteTableDef()

_JOB = "/jobs/{namespace}/{name}"
_BYTES_AT_ONCE = 1 << 16


@web.middleware
async def errors_in_words(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        with collecting_warnings():  # The screen shows them already.
            return await handler(request)
    except (JobError, KubeError, ValueError) as error:
        raise web.HTTPBadRequest(text=printable(str(error))) from None


@ROUTES.post("/check")
async def _check(_: web.Request) -> web.Response:
    """Answer with no content, which tells the page that its token is accepted.

    A script cannot see why its WebSocket was refused, so it tries its token here.
    """
    return web.Response(status=web.HTTPNoContent.status_code)


@ROUTES.post(_JOB + "/{action:suspend|resume|restart|terminate|delete}")
async def _act(request: web.Request) -> web.Response:
    act = getattr(request.config_dict[SITE].client, request.match_info["action"])
    await act(await _job(request))
    return web.Response(status=web.HTTPNoContent.status_code)


@ROUTES.post(_JOB + "/output")
async def _output(request: web.Request) -> web.StreamResponse:
    path = WebAddress.of(request.raw_path).get("path")
    chunks = request.config_dict[SITE].client.read_output(await _job(request), path)
    return await _download(request, posixpath.basename(path), chunks)


@ROUTES.post(_JOB + "/log")
async def _log(request: web.Request) -> web.StreamResponse:
    job, choice = await _job(request), logs.LineChoice.of(WebAddress.of(request.raw_path))

    async def chunks() -> AsyncGenerator[bytes]:
        text = bytearray()
        async with aclosing(choice.read(request.config_dict[SITE], job, tail=None)) as items:
            async for item in items:
                for line in [f"[gpujob] {item}"] if isinstance(item, Gap) else item:
                    text += f"{line}\n".encode()
                if len(text) >= _BYTES_AT_ONCE:
                    yield bytes(text)
                    text.clear()
        yield bytes(text)

    return await _download(request, f"{job.name}.log", chunks())


@ROUTES.post("/usage")
async def _usage(request: web.Request) -> web.StreamResponse:
    async def chunks() -> AsyncGenerator[bytes]:
        summed = await usage.read(request.config_dict[SITE], WebAddress.of(request.raw_path))
        write_csv(summed, text := io.StringIO())
        yield text.getvalue().encode()

    return await _download(request, "gpu-hours.csv", chunks())


async def _job(request: web.Request) -> GpuJob:
    """The job that the page showed, and never one that has taken its name since."""
    where, uid = request.match_info, request.query.get("uid", "")
    return await request.config_dict[SITE].job(where["namespace"], where["name"], uid)


async def _download(
    request: web.Request, name: str, chunks: AsyncGenerator[bytes]
) -> web.StreamResponse:
    """Whatever the file holds, a browser saves it and does not show it."""
    disposition = f"attachment; filename*=UTF-8''{quote(printable(name), safe='')}"
    response = web.StreamResponse(headers={hdrs.CONTENT_DISPOSITION: disposition})
    response.content_type = "application/octet-stream"
    async with aclosing(chunks):
        first = await anext(chunks, b"")  # An error up to here can still be said in words.
        await response.prepare(request)
        try:
            await response.write(first)
            async for chunk in chunks:
                await response.write(chunk)
        except (JobError, KubeError, ConnectionError):
            if request.transport:  # So that the browser does not take a part for the whole.
                request.transport.abort()
    return response
