"""GPU-hours, and where they went."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from gpujob import ApiError
from gpujob.sdk.insight import Usage
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import render
from gpujob.ui.site import Site

_ROWS = 50
_MOST_LABELS = 50


async def read(site: Site, address: WebAddress) -> Usage:
    return await site.view.usage(by=address.get("by", "user"), since=address.get("since") or None)


async def screen(site: Site, address: WebAddress) -> AsyncGenerator[str]:
    async for _ in site.ticks(5):
        usage, jobs = await read(site, address), await site.view.summaries()
        with suppress(ApiError):  # `read` has warned of it.
            jobs = await site.view.summaries(history=True)
        yield render(
            "usage",
            site=site,
            address=address,
            usage=usage,
            page=address.page(usage.rows, _ROWS),
            labels=sorted({key for job in jobs for key in job.labels})[:_MOST_LABELS],
        )
