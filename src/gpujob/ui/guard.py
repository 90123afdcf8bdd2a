"""Who may talk to the dashboard, and what a browser may do with its answers."""

import re
import secrets

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

# Any port will do, since a tunnel may change it. It is the name that gives DNS rebinding away.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-src 'self'; frame-ancestors 'self'; "
        "base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With `no-referrer`, a form's Origin would be null.
    "X-Content-Type-Options": "nosniff",
}


@web.middleware
async def only_our_own_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get(hdrs.HOST, "")
    if not _LOOPBACK.fullmatch(host):
        raise web.HTTPForbidden(text="The dashboard answers only as 127.0.0.1 or localhost.")
    if request.headers.get(hdrs.ORIGIN) not in (None, f"http://{host}"):
        raise web.HTTPForbidden(text="The dashboard answers only its own pages.")
    return await handler(request)


def needing(token: str) -> Middleware:
    """Demands the token: as a field of a posted form, or as a WebSocket's last subprotocol.

    A URL would leave it in the history of downloads, and a cookie would go to every other port.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        protocol = request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").rpartition(",")[2].strip()
        given = str((await request.post()).get("token", protocol))
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPUnauthorized(text="Open the link that `gpujob ui` has printed.")
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
