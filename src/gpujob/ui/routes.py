"""Which panel each URL names."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from gpujob import GpuJob
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import render
from gpujob.ui.screens import compare, gpus, job, jobs, logs, outputs, ranks, samples, usage
from gpujob.ui.site import Site

_STATUS_SECONDS = 0.5


async def _status(site: Site, _: WebAddress) -> AsyncGenerator[str]:
    async for _tick in site.ticks(_STATUS_SECONDS):
        yield render("status", site=site)


_SCREENS: dict[str, Callable[[Site, WebAddress], AsyncGenerator[str]]] = {
    "/": jobs.screen,
    "/compare": compare.screen,
    "/gpus": gpus.screen,
    "/usage": usage.screen,
    "/status": _status,
}
# The parts of a job's screen, as `/parts/NAMESPACE/NAME/PART?uid=UID`.
_PARTS: dict[str, Callable[[Site, WebAddress, GpuJob], AsyncGenerator[str]]] = {
    "why": job.why,
    "time": job.gpu_time,
    "curves": job.curves,
    "ranks": ranks.grid,
    "lines": logs.lines,
    "stacks": samples.stacks,
    "profile": samples.profile,
    "files": outputs.files,
}


async def open_panel(site: Site, url: str) -> AsyncGenerator[str]:
    address = WebAddress.of(url)
    match address.path.split("/")[1:]:
        case ["jobs", namespace, name]:
            panel = job.screen(site, address, namespace, name, "")
        case ["jobs", namespace, name, tab] if tab in job.TABS:
            panel = job.screen(site, address, namespace, name, tab)
        case ["parts", namespace, name, part] if part in _PARTS:
            panel = _PARTS[part](site, address, await site.job(namespace, name, address.get("uid")))
        case _ if address.path in _SCREENS:
            panel = _SCREENS[address.path](site, address)
        case _:
            raise ValueError(f"the dashboard has no page {address.path}")
    async with aclosing(panel):
        async for html in panel:
            yield html
