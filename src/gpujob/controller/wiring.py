"""Puts the controller's parts together."""

import asyncio
import logging
from collections.abc import Collection
from typing import Any

from gpujob.controller.kind import GpuJobKind, Kind
from gpujob.controller.reconciler import Reconciler
from gpujob.controller.volcano import VolcanoKind
from gpujob.kube import Client
from gpujob.lifecycle import Timings

logger = logging.getLogger(__name__)

_KINDS: dict[str, type[Kind[Any]]] = {"gpujob": GpuJobKind, "volcano": VolcanoKind}


async def run(
    client: Client,
    *,
    kinds: Collection[str] = ("gpujob",),
    namespace: str | None = None,
    gang: str = "auto",
    timings: Timings | None = None,
    ready: asyncio.Event | None = None,
) -> None:
    """Serve jobs until cancelled. `ready` is set once they and their pods have been listed."""
    served = [await _KINDS[name].connect(client, namespace) for name in kinds]
    controllers = [Reconciler(kind, timings or Timings(), gang).controller for kind in served]

    async def announce() -> None:
        for controller in controllers:
            await controller.ready.wait()
        logger.info("Serving %s at %s", " and ".join(kinds), client.server)
        if ready:
            ready.set()

    tasks = [asyncio.create_task(work) for work in (*(c.run() for c in controllers), announce())]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
