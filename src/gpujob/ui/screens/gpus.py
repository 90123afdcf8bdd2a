"""Each node's GPUs and who holds them, who waits, and the nodes that jobs avoid."""

import zlib
from collections.abc import AsyncGenerator

from gpujob.sdk.insight import NodeUse
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import mood, render
from gpujob.ui.site import Site

_NODES = 60
_MOST_WAITING = 6
_HUES = 6


async def screen(site: Site, address: WebAddress) -> AsyncGenerator[str]:
    words = address.get("q").lower().split()

    def is_wanted(node: NodeUse) -> bool:
        text = " ".join([node.name, node.trouble, *node.holders]).lower()
        return all(word in text for word in words) and bool(node.free or not address.get("free"))

    async for _ in site.ticks(0.6):
        overview = await site.view.overview()
        waiting = [job for job in overview.jobs if job.gpus and mood(job) == "waiting"]
        nodes = sorted(filter(is_wanted, overview.nodes), key=lambda node: not node.trouble)
        yield render(
            "gpus",
            address=address,
            overview=overview,
            page=address.page(nodes, _NODES),
            waiting=waiting,
            longest=sorted(waiting, key=lambda job: job.prominence)[:_MOST_WAITING],
            jobs={j.name: j for j in overview.jobs if j.namespace == site.client.namespace},
            hue=lambda holder: zlib.crc32(holder.encode()) % _HUES,  # The same on every node.
            avoided={node.name for node in overview.avoided_nodes},
        )
