"""A stand-in kubelet on loopback, whose pods have all printed the same training log.

Like a real one, it finds a log's last lines without reading the rest. Unlike one, it never rotates.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from aiohttp import web

from gpujob.local.pki import LOOPBACK

_BLOCK = 1000
_TEXT = (
    "step #######{0:03}/0099999999 loss={1:.4f} lr=3.00e-04 grad_norm={2:.3f} "
    "tokens_per_second={3} memory_gb=71.3 data_wait=0.002\n"
)
_LINES = [_TEXT.format(n, 2 + n % 97 / 100, 1 + n % 89 / 100, 41000 + n) for n in range(_BLOCK)]
_STAMP = "@" * len("2030-01-01T00:00:00")
_STAMPED = "".join(f"{_STAMP}.{n:03}000000Z {line}" for n, line in enumerate(_LINES)).encode()

LINE_BYTES = len(_LINES[0])


def _block(number, began):
    """A thousand lines, each with its own time and step, at almost no cost to the machine."""
    second = f"{began + timedelta(seconds=number):%Y-%m-%dT%H:%M:%S}"
    return _STAMPED.replace(_STAMP.encode(), second.encode()).replace(b"#######", b"%07d" % number)


def node(name, port, **status):
    """A Node whose pods the API server reaches through the kubelet on this port."""
    status |= {
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    return {"metadata": {"name": name}, "status": status}


class Kubelet:
    port = 0
    lines = _BLOCK
    """In each pod's log, but for those in `longer`."""
    began = datetime.now(UTC) - timedelta(days=1)
    """When the first was printed. A thousand follow in each second."""
    last_words = ""
    """One more line, which ends each log."""

    def __init__(self):
        self.longer = {}
        self.spikes = {}
        """For a pod, a step at which its loss is 9.9999, and so far above all others."""

    async def logs(self, request):
        pod, width = request.match_info["pod"], len(_STAMPED) // _BLOCK
        end, spike = self.longer.get(pod, self.lines), self.spikes.get(pod, -1)
        start = max(0, end - int(request.query.get("tailLines", end)))
        if since := request.query.get("sinceTime"):
            second = (
                datetime.fromisoformat(since) - self.began.replace(microsecond=0)
            ).total_seconds()
            start = max(start, int(second) * _BLOCK)
        response = web.StreamResponse()
        with suppress(ConnectionError):
            await response.prepare(request)
            for first in range(start - start % _BLOCK, end, _BLOCK):
                block = _block(first // _BLOCK, self.began)
                if first <= spike < first + _BLOCK:
                    at = block.index(b"loss=", (spike - first) * width)
                    block = block[:at] + b"loss=9.9999" + block[at + len("loss=9.9999") :]
                await response.write(block[max(0, start - first) * width : (end - first) * width])
                await asyncio.sleep(0)
            if self.last_words:
                await response.write(f"{datetime.now(UTC):%FT%T.%fZ} {self.last_words}\n".encode())
            if "follow" in request.query:
                await asyncio.Event().wait()
        return response


@asynccontextmanager
async def serving(tls, *routes):
    kubelet, app = Kubelet(), web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", kubelet.logs)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls, backlog=1024).start()
        kubelet.port = runner.addresses[0][1]
        yield kubelet
    finally:
        await runner.cleanup()
