"""The controller as a long-lived process: election, endpoints and outages around `wiring.run`."""

import asyncio
import logging
import re
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gpujob.api.names import CLUSTER_DOMAIN
from gpujob.controller.telemetry import Monitor, endpoints
from gpujob.controller.wiring import run
from gpujob.kube import Client, KubeError
from gpujob.runtime import LeaderElector, Oversight
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ControllerSettings:
    kinds: Collection[str]
    namespace: str | None
    gang: str
    watch_silence: float
    listen: tuple[str, int] | None
    keep_trying: bool
    """Whether to try again if it cannot start. Once it has served, it outlasts any failure."""
    gpu_resources: tuple[str, ...] = ()
    """To count as GPUs, beside those of known vendors."""
    destinations: Path | None = None
    cluster_domain: str | None = None
    """By default that of the pod that the controller runs in."""


def own_cluster_domain(resolv_conf: Path = Path("/etc/resolv.conf")) -> str:
    """The cluster's DNS domain, read from this pod's resolv.conf. Outside a pod, the default.

    The kubelet gives each pod the search domain `svc.DOMAIN`.
    """
    with suppress(OSError):
        if found := re.search(r"^search\b.*[ \t]svc\.(\S+)", resolv_conf.read_text(), re.MULTILINE):
            return found[1].rstrip(".")
    return CLUSTER_DOMAIN


async def serve(
    client: Client, settings: ControllerSettings, elector: LeaderElector | None
) -> None:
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
            cluster_domain=settings.cluster_domain or own_cluster_domain(),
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
