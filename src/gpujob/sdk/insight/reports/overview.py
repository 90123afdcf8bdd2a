"""The cluster at a glance: its jobs, and the GPUs in use on each node."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from typing import Any

import msgspec

from gpujob.api.facts.gpus import count_gpus
from gpujob.capacity.nodes import PLACED_PODS, Node, PlacedPod, read_node, read_placed_pod
from gpujob.kube import NODES, PODS, Client, KubeError
from gpujob.runtime import Informer, Watcher
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reports.summaries import Summary, read_summary
from gpujob.sdk.jobs import listing
from gpujob.sdk.jobs.reading import GPUJOBS

_HEARTBEAT_SECONDS = 5


class NodeUse(Result, frozen=True):
    name: str
    gpus: int | None
    """None if the user may not list nodes."""
    used: int
    holders: dict[str, int]
    """GPUs by job or other owner, the most first."""
    trouble: str = ""


class Overview(Result, frozen=True):
    time: datetime
    jobs: tuple[Summary, ...]
    nodes: tuple[NodeUse, ...]
    """Those that have GPUs."""
    caveats: tuple[str, ...] = ()
    """Why the numbers may be incomplete or old."""


async def follow_overview(
    client: Client,
    *,
    namespace: str | None = None,
    all_namespaces: bool = False,
    selector: str | None = None,
    interval: float = 1.0,
    early: bool = False,
) -> AsyncGenerator[Overview]:
    """One at once, and then one every `interval` seconds. Watches keep them up to date.

    With `early` they begin during a long list of jobs, and a caveat says that more are to come.
    """
    scope = reads.scope(client, namespace, all_namespaces)
    home = scope or client.namespace
    arrived: dict[str, Summary] = {}  # An informer shows nothing of its list until it has all.
    enough = asyncio.Event()

    def read(data: msgspec.Raw) -> Summary:
        job = read_summary(data)
        if early and not jobs.synced.is_set():
            arrived[job.uid] = job
            if len(arrived) >= listing.FIRST_PART:
                enough.set()
        return job

    jobs = Informer(Watcher(client, GPUJOBS, read, namespace=scope, label_selector=selector))
    async with AsyncExitStack() as running:
        following = _start(jobs, running)
        with reads.needing_the_crd():
            await _until(following, jobs.synced, enough)
        nodes, pods, caveats = await _follow_nodes_and_pods(client, home, running)
        outage: list[str] = []
        heartbeat = asyncio.create_task(_listen_for_outage(client, scope, outage))
        running.push_async_callback(_stop, heartbeat)
        while True:
            is_whole = jobs.synced.is_set()
            known = jobs.store if is_whole else arrived.values()
            listed = sorted(known, key=lambda job: (job.namespace, job.name))
            unread = [] if is_whole else [f"Still reading: {len(listed):,} jobs so far."]
            added = {name for job in listed for name in job.gpu_resources}
            use = node_use(nodes, pods, home, added)
            yield Overview(datetime.now(UTC), tuple(listed), use, (*outage, *unread, *caveats))
            if is_whole:
                arrived.clear()
                await asyncio.sleep(interval)
            else:
                await _until(following, jobs.synced, timeout=interval)


async def _follow_nodes_and_pods(
    client: Client, home: str, running: AsyncExitStack
) -> tuple[Iterable[Node], Iterable[PlacedPod], list[str]]:
    """Two stores that stay up to date, and what they lack."""

    async def follow(watcher: Watcher[Any]) -> Informer[Any]:
        informer = Informer(watcher)
        await _until(_start(informer, running), informer.synced)
        return informer

    def pods_in(namespace: str | None) -> Watcher[PlacedPod]:
        return Watcher(
            client, PODS, read_placed_pod, namespace=namespace, field_selector=PLACED_PODS
        )

    caveats = []
    if not (nodes := await reads.if_allowed(follow(Watcher(client, NODES, read_node)))):
        caveats.append("You may not list nodes, so free GPUs are unknown.")
    if not (pods := await reads.if_allowed(follow(pods_in(None)))):
        pods = await reads.if_allowed(follow(pods_in(home)))
        seen = f"only the pods in {home} are" if pods else "none are"
        caveats.append(f"You may not list all pods, so {seen} counted.")
    return nodes.store if nodes else (), pods.store if pods else (), caveats


def node_use(
    nodes: Iterable[Node], placed_pods: Iterable[PlacedPod], home: str, added: Collection[str] = ()
) -> tuple[NodeUse, ...]:
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for placed in placed_pods:
        if gpus := count_gpus(placed.requests, added):
            held[placed.node][placed.holder_seen_from(home)] += gpus
    known = {node.name: node for node in nodes}
    sizes = {name: count_gpus(node.allocatable, added) for name, node in known.items()}
    names = {name for name, size in sizes.items() if size} | held.keys()
    return tuple(
        NodeUse(
            name,
            sizes.get(name),
            held[name].total(),
            dict(held[name].most_common()),
            known[name].trouble if name in known else "",
        )
        # Shorter names first, so that node-9 comes before node-10.
        for name in sorted(names, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    )


def _start(informer: Informer[Any], running: AsyncExitStack) -> asyncio.Task[Any]:
    task: asyncio.Task[Any] = asyncio.create_task(informer.run())
    running.push_async_callback(_stop, task)
    return task


async def _until(
    task: asyncio.Task[Any], *events: asyncio.Event, timeout: float | None = None
) -> None:
    """Returns at the first of the events, or raises what has ended the task."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait([task, *waits], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _stop(*waits)
    if task.done():
        task.result()


async def _stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _listen_for_outage(client: Client, scope: str | None, outage: list[str]) -> None:
    """A watcher retries in silence, and old numbers must not pass for live ones."""
    while True:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        pages = client.pages(GPUJOBS, namespace=scope, page_size=1, into=msgspec.Raw)
        try:
            async with asyncio.timeout(_HEARTBEAT_SECONDS), aclosing(pages):
                await anext(pages)
            outage.clear()
        except (KubeError, TimeoutError) as error:
            outage[:] = [f"Out of date: {str(error) or 'the cluster does not answer'}"]
