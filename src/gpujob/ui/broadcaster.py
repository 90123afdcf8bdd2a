"""Sends panels to tabs. However many tabs show a panel, it is worked out once.

A tab has one WebSocket, since browsers allow all tabs together only six plain connections to a
host. It sends the URLs of the panels that it shows, and gets each one's HTML when that changes.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import msgspec
from aiohttp import WSMsgType, web

from gpujob import JobError, KubeError
from gpujob.sdk import collecting_warnings
from gpujob.ui.rendering import render, render_error
from gpujob.ui.site import RETRY_SECONDS
from gpujob.ui.tasks import running

logger = logging.getLogger(__name__)

_PROTOCOL = "gpujob"
_MOST_PANELS = 16
_HEARTBEAT_SECONDS = 3


@dataclass(eq=False)
class _Tab:
    shown: set[str] = field(default_factory=set)
    unsent: dict[str, str] = field(default_factory=dict)
    """Only each panel's latest HTML, so that nothing piles up for a slow tab."""
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def offer(self, url: str, html: str) -> None:
        self.unsent[url] = html
        self.has_news.set()


@dataclass
class _Panel:
    task: asyncio.Task[None] = field(init=False)
    tabs: set[_Tab] = field(default_factory=set)
    html: str | None = None


class Broadcaster:
    def __init__(self, open_panel: Callable[[str], AsyncGenerator[str]]) -> None:
        self._open_panel = open_panel
        self._panels: dict[str, _Panel] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # Also those that are still cleaning up.
        self._sockets: set[web.WebSocketResponse] = set()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket, tab = web.WebSocketResponse(protocols=[_PROTOCOL], compress=False), _Tab()
        await socket.prepare(request)
        self._sockets.add(socket)
        try:
            async with running(_send(socket, tab)):
                async for message in socket:
                    if message.type is WSMsgType.TEXT:
                        urls = msgspec.json.decode(message.data, type=list[str])
                        self._show(tab, set(urls[:_MOST_PANELS]))
        except msgspec.DecodeError:
            await socket.close(message=b"send a list of URLs")
        finally:
            self._sockets.discard(socket)
            self._show(tab, set())
        return socket

    async def close(self, _: web.Application) -> None:
        await asyncio.gather(*(socket.close() for socket in self._sockets))
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _show(self, tab: _Tab, urls: set[str]) -> None:
        for url in tab.shown - urls:
            tab.unsent.pop(url, None)
            self._panels[url].tabs.discard(tab)
            if not self._panels[url].tabs:
                self._panels.pop(url).task.cancel()
        for url in urls - tab.shown:
            if not (panel := self._panels.get(url)):
                panel = self._panels[url] = _Panel()
                panel.task = asyncio.create_task(self._keep_rendering(url, panel))
                self._tasks.add(panel.task)
                panel.task.add_done_callback(self._tasks.discard)
            panel.tabs.add(tab)
            if panel.html is not None:
                tab.offer(url, panel.html)
        tab.shown = urls

    async def _keep_rendering(self, url: str, panel: _Panel) -> None:
        """Run the panel to its end. An error takes its place, until another try succeeds."""

        def publish(html: str) -> None:
            if html != panel.html:
                panel.html = html
                for tab in panel.tabs:
                    tab.offer(url, html)

        while True:
            try:
                with collecting_warnings() as notes:
                    async with aclosing(self._open_panel(url)) as versions:
                        async for html in versions:
                            publish(html + render("warnings", notes=notes) if notes else html)
                            notes.clear()
                return None
            except (JobError, KubeError, ValueError) as error:
                publish(render_error(error))
            except Exception as error:
                logger.exception("The panel %r failed", url)
                return publish(render_error(error))
            await asyncio.sleep(RETRY_SECONDS)


async def _send(socket: web.WebSocketResponse, tab: _Tab) -> None:
    """Send a tab its news, or now and then an empty message, so silence means a lost server."""
    with suppress(ConnectionError):
        while True:
            news, tab.unsent = tab.unsent, {}
            tab.has_news.clear()
            await socket.send_frame(msgspec.json.encode(news), WSMsgType.TEXT)
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await tab.has_news.wait()
