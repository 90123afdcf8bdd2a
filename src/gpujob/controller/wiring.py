"""Puts the controller's parts together."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from gpujob.api.names import CLUSTER_DOMAIN
from gpujob.controller.clock import Clock, wall_clock
from gpujob.controller.history import History
from gpujob.controller.kind import GpuJobKind, JobKind
from gpujob.controller.node_memory import NodeMemory
from gpujob.controller.notifier import Destinations
from gpujob.controller.reconciler import Reconciler
from gpujob.controller.volcano import VolcanoKind
from gpujob.kube import Client
from gpujob.lifecycle import Timings
from gpujob.runtime import Controller, Informer

logger = logging.getLogger(__name__)

_KINDS: dict[str, type[JobKind[Any]]] = {"gpujob": GpuJobKind, "volcano": VolcanoKind}


class ServedKind(NamedTuple):
    kind: str
    jobs: Informer[Any]
    controller: Controller
    history: History | None = None


async def run(
    client: Client,
    *,
    kinds: Collection[str] = ("gpujob",),
    namespace: str | None = None,
    gang: str = "auto",
    gpu_resources: tuple[str, ...] = (),
    destinations: Path | None = None,
    cluster_domain: str = CLUSTER_DOMAIN,
    timings: Timings | None = None,
    clock: Clock = wall_clock,
    ready: asyncio.Event | None = None,
    follow: Callable[[Sequence[ServedKind]], AbstractContextManager[None]] | None = None,
) -> None:
    """Serve jobs until cancelled. `ready` is set once they and their pods have been listed.

    `destinations` is a folder with a file for each name that `notify` may have, holding its URL.
    The context that `follow` makes is entered before the controllers start, and left after.
    """
    served, listed = [], Destinations(destinations)
    nodes = NodeMemory(client, namespace or client.namespace, clock)
    await nodes.load()
    for name in kinds:
        kind = await _KINDS[name].connect(client, namespace)
        history = (
            History(kind, listed, clock, gpu_resources) if isinstance(kind, GpuJobKind) else None
        )
        if isinstance(kind, GpuJobKind):
            kind.jobs.observe(nodes.see)
        reconciler = Reconciler(
            kind,
            timings or Timings(),
            clock,
            gang,
            gpu_resources,
            cluster_domain,
            listed,
            history,
            nodes,
        )
        served.append(ServedKind(name, kind.jobs, reconciler.controller, history))

    async def announce() -> None:
        for one in served:
            await one.controller.ready.wait()
        logger.info("Serving %s at %s", " and ".join(kinds), client.server)
        if ready:
            ready.set()

    with follow(served) if follow else nullcontext():
        controllers = (one.controller.run() for one in served)
        histories = (one.history.run() for one in served if one.history)
        await _run_all(*controllers, *histories, nodes.run(), announce())


async def _run_all(*work: Coroutine[Any, Any, None]) -> None:
    """Run coroutines until all end or one fails. Unlike a TaskGroup, raise that error as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
