import asyncio

import pytest
from aiohttp import web

from tests.support.stage import eventually, open_stage


@pytest.fixture
async def stage(control_plane, namespace, tmp_path):
    """A namespace with a controller of its own."""
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await stage.start_controller()
        yield stage


class Webhook:
    """Takes what is posted to /team while it `is_up`, and never answers at /dead."""

    def __init__(self, folder):
        self.folder, self.is_up, self.refused, self.got = folder, True, 0, []

    async def answer(self, request):
        if request.path == "/dead":
            await asyncio.Event().wait()
        if not self.is_up:
            self.refused += 1
            return web.Response(status=503)
        self.got.append(await request.json())
        return web.Response(text="ok")

    async def messages(self, count):
        async def arrived():
            return len(self.got) >= count

        await eventually(arrived)
        return {message["job"]: message for message in self.got}


@pytest.fixture
async def webhook(tmp_path):
    webhook = Webhook(tmp_path / "destinations")
    runner = web.ServerRunner(web.Server(webhook.answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    webhook.folder.mkdir()
    for name in ("team", "dead"):
        (webhook.folder / name).write_text(f"http://127.0.0.1:{runner.addresses[0][1]}/{name}\r\n")
    yield webhook
    await runner.cleanup()
