"""The controller as a long-lived process: election, endpoints and outages around `wiring.run`."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from gpujob.controller.telemetry import Monitor, endpoints
from gpujob.controller.wiring import run
from gpujob.kube import Client, KubeError
from gpujob.runtime import LeaderElector, Oversight
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    kinds: Collection[str]
    namespace: str | None
    gang: str
    watch_silence: float
    listen: tuple[str, int] | None
    keep_trying: bool
    """Whether to outlast a failure to start. Once it has served, it outlasts any."""
    gpu_resources: tuple[str, ...] = ()
    """To count as GPUs, beside those of known vendors."""
    destinations: Path | None = None


async def serve(client: Client, settings: Settings, elector: LeaderElector | None) -> None:
    """Serve jobs until cancelled."""
    oversight = Oversight(settings.watch_silence)
    monitor = Monitor(client, oversight, elector) if settings.listen else None
    has_served = asyncio.Event()

    async def lead(client: Client) -> None:
        await run(
            client,
            kinds=settings.kinds,
            namespace=settings.namespace,
            gang=settings.gang,
            gpu_resources=settings.gpu_resources,
            destinations=settings.destinations,
            ready=has_served,
            follow=monitor.following if monitor else None,
        )

    async with AsyncExitStack() as stack:
        stack.enter_context(oversight)
        if monitor and settings.listen:
            await stack.enter_async_context(endpoints(monitor, *settings.listen))
        backoff = Backoff()
        while True:
            try:
                return await (elector.run(lead) if elector else lead(client))
            except KubeError as error:
                if not (settings.keep_trying or has_served.is_set()):
                    raise
                logger.warning("Cannot start serving, retrying: %s", error)
            await asyncio.sleep(backoff.next_delay())
