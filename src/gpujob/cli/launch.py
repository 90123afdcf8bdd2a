"""What `gpujob run` does with its jobs."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import click
import msgspec

from gpujob.api.resource import GpuJob
from gpujob.cli import fitting
from gpujob.cli.attach import Check, attach
from gpujob.cli.log_printer import LogPrinter
from gpujob.cli.options import given
from gpujob.cli.output import print_objects
from gpujob.cli.session import with_client
from gpujob.cli.terminal import say
from gpujob.kube import AlreadyExists, KubeError, Resource
from gpujob.sdk.build import LOCAL_IMAGE
from gpujob.sdk.client import AsyncClient
from gpujob.sdk.errors import JobError, JobExists
from gpujob.sdk.logs import Selection
from gpujob.sdk.streams import Merger

_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
_MOST_MISSES = 3


@dataclass(frozen=True)
class Style:
    prefix: bool
    folded: bool


def detached(jobs: Sequence[GpuJob], output: str) -> None:
    submitted: list[GpuJob] = []
    try:
        with_client(partial(_submit, jobs=jobs, submitted=submitted))
    finally:
        if submitted:
            print_objects(map(msgspec.to_builtins, submitted), output)


def on_cluster(jobs: Sequence[GpuJob], style: Style) -> int:
    submitted: list[GpuJob] = []

    async def work(client: AsyncClient) -> int:
        await _submit(client, jobs, submitted)
        return await _follow(client, submitted, style)

    try:
        return with_client(work)
    except (KeyboardInterrupt, KubeError, JobError, BrokenPipeError):
        if submitted:
            say(_how_to_return(jobs, submitted))
        raise


def locally(jobs: Sequence[GpuJob], style: Style, nodes: int, gpus_per_node: int | None) -> int:
    from gpujob.local import LocalCluster, real_gpu_count

    if gpus_per_node is None:
        gpus_per_node = fitting.gpus_per_node(jobs, nodes, real_gpu_count())
    fitting.check_gangs_fit(jobs, nodes, gpus_per_node)

    async def work(client: AsyncClient) -> int:
        for name in {job.namespace or client.namespace for job in jobs} - {"default"}:
            with suppress(AlreadyExists):
                await client.kube.create(_NAMESPACES, {"metadata": {"name": name}})
        submitted: list[GpuJob] = []
        await _submit(client, jobs, submitted)
        following = _follow(client, submitted, style, fitting.check_progress)
        async with Merger(_result_of(following), _result_of(_fail_with_cluster(client))) as results:
            return await anext(results)

    def notify(message: str) -> None:
        if not (jobs[0].spec.image == LOCAL_IMAGE and message.startswith("`image` is ignored")):
            say(message)

    with LocalCluster(
        nodes=nodes, gpus_per_node=gpus_per_node, workdir=Path.cwd(), notify=notify
    ) as cluster:
        return with_client(work, kubeconfig=cluster.kubeconfig)


async def _submit(client: AsyncClient, jobs: Sequence[GpuJob], submitted: list[GpuJob]) -> None:
    """`submitted` grows job by job, so that the caller knows what an interruption left behind."""
    try:
        if len(jobs) > 1:  # A job that would be refused should keep the others from starting.
            for job in jobs:
                await client.submit(job, dry_run=True)
        for job in jobs:
            submitted.append(await client.submit(job))
    except JobExists as error:
        arguments = _arguments([job.name], job.namespace)
        raise click.ClickException(
            f"{error}. Follow it with `gpujob logs -f {arguments}`, "
            f"or make way with `gpujob delete {arguments}`."
        ) from error


async def _follow(
    client: AsyncClient, jobs: Sequence[GpuJob], style: Style, check: Check | None = None
) -> int:
    printer = LogPrinter(jobs, prefix=style.prefix, folded=style.folded)
    return await attach(client, jobs, printer, Selection(), check)


async def _fail_with_cluster(client: AsyncClient) -> NoReturn:
    """Watches retry for ever, but a local cluster that has died will not come back."""
    misses = 0
    while misses < _MOST_MISSES:
        await asyncio.sleep(1)
        try:
            await client.kube.get(_NAMESPACES, "default")
            misses = 0
        except KubeError:
            misses += 1
    raise click.ClickException("the local cluster has stopped, and its jobs with it")


async def _result_of(work: Awaitable[int]) -> AsyncGenerator[int]:
    yield await work


def _how_to_return(jobs: Sequence[GpuJob], submitted: Sequence[GpuJob]) -> str:
    names = defaultdict(list)
    for written, stored in zip(jobs, submitted, strict=False):
        names[written.namespace].append(stored.name)
    lines = [f"\nDetached. The {'job is' if len(submitted) == 1 else 'jobs are'} still there."]
    for namespace, group in names.items():
        arguments = _arguments(group, namespace)
        lines += [
            f"  Reattach: gpujob logs -f {arguments}",
            f"  Stop:     gpujob terminate {arguments}",
        ]
    return "\n".join(lines)


def _arguments(names: Sequence[str], namespace: str) -> str:
    """What another command needs in order to find these jobs."""
    flags = {
        "-n": namespace or given("namespace"),
        "--context": given("context"),
        "--kubeconfig": given("kubeconfig"),
    }
    return shlex.join(
        [*names, *(word for f, value in flags.items() if value for word in (f, value))]
    )
