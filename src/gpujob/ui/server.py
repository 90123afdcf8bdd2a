"""Serves the dashboard on loopback, and opens it in a browser."""

import os
import secrets
import threading
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web
from aiohttp.typedefs import Handler

from gpujob import AsyncClient, JobError
from gpujob.ui import guard, posts
from gpujob.ui.broadcaster import Broadcaster
from gpujob.ui.rendering import render
from gpujob.ui.routes import open_panel
from gpujob.ui.site import Site

_LOOPBACK = "127.0.0.1"
_STATIC = Path(__file__).with_name("static")
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LAST_PORT = 65535
_SHUTDOWN_SECONDS = 0.5


@asynccontextmanager
async def serve(
    client: AsyncClient, port: int, no_browser: bool, all_namespaces: bool, flags: str
) -> AsyncIterator[str]:
    """Inside the block, the dashboard is served at the URL. That has the token."""
    if not 0 <= port <= _LAST_PORT:
        raise ValueError(f"port must be from 0 to {_LAST_PORT}, not {port}")
    token = secrets.token_hex(24)
    async with AsyncExitStack() as stack:
        view = await stack.enter_async_context(client.live(all_namespaces=all_namespaces))
        site = Site(client, view, all_namespaces, flags)
        await stack.enter_async_context(site.watching())
        runner = web.AppRunner(
            _application(site, token),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, _LOOPBACK, port).start()
        except OSError as error:
            why = os.strerror(error.errno or 0)
            raise JobError(f"cannot listen on port {port}: {why}") from None
        # A browser sends what follows the # to no server.
        url = f"http://{_LOOPBACK}:{runner.addresses[0][1]}/#token={token}"
        if not no_browser:
            stack.enter_context(_opened_in_a_browser(url))
        yield url


def _application(site: Site, token: str) -> web.Application:
    """The routes. All that has data is under /api, and the rest is the same for everyone."""
    broadcaster = Broadcaster(partial(open_panel, site))
    api = web.Application(middlewares=[guard.needing(token), posts.errors_in_words])
    api[posts.SITE] = site
    api.add_routes([web.get("/live", broadcaster.serve), *posts.ROUTES])
    app = web.Application(middlewares=[guard.only_our_own_pages])
    app.add_subapp("/api/", api)
    # From memory, since a thread that read a file would wait long for a turn while logs are parsed.
    for suffix, content_type in _TYPES.items():
        for file in _STATIC.glob(f"*.{suffix}"):
            app.router.add_get(
                f"/static/{file.name}", _always(file.read_text("utf-8"), content_type)
            )
    page = render("page", modules=sorted(file.name for file in _STATIC.glob("*.js")))
    app.router.add_get("/{path:.*}", _always(page, "text/html"))
    app.on_response_prepare.append(guard.add_headers)
    app.on_shutdown.append(broadcaster.close)
    return app


def _always(text: str, content_type: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handle


@contextmanager
def _opened_in_a_browser(url: str) -> Iterator[None]:
    """Open the URL in a browser, through a private file that lasts as long as the block.

    The URL holds the token, and every user can read a browser's arguments.
    """
    with TemporaryDirectory(prefix="gpujob-ui-") as folder:
        file = Path(folder, "open.html")
        file.touch(0o600)
        file.write_text(render("open", url=url), encoding="utf-8")
        # With some browsers, the call lasts until they are closed.
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield
