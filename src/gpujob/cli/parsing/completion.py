"""Shell completion. It prints no errors, which would land in the line that is being typed."""

from collections.abc import Iterable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

import gpujob

_SECONDS = 2


def files(_ctx: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")]


def plugins(_ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gpujob.sdk import PLUGINS

    return _starting(PLUGINS, start)


def contexts(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gpujob.sdk import context_names

    with suppress(gpujob.KubeError):
        return _starting(context_names(ctx.meta.get("gpujob.kubeconfig")), start)
    return []


def jobs(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return _starting((job.name for job in _stored(ctx)), start)


def tasks(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """The tasks of the jobs that the line names, or else of all jobs."""
    from gpujob.sdk import Job

    stored = _stored(ctx)
    words = {*ctx.args, *(ctx.params.get("names") or ()), ctx.params.get("name")}
    named = [job for job in stored if job.name in words]
    return _starting((task for job in named or stored for task in Job(job).tasks), start)


def _stored(ctx: click.Context) -> "list[gpujob.GpuJob]":
    import asyncio

    async def read() -> list[gpujob.GpuJob]:
        flags = {f: ctx.meta.get(f"gpujob.{f}") for f in ("kubeconfig", "context", "namespace")}
        async with asyncio.timeout(_SECONDS), gpujob.AsyncClient(**flags) as client:
            return await client.list()

    with suppress(gpujob.KubeError, gpujob.JobError, TimeoutError):
        return asyncio.run(read())
    return []


def _starting(words: Iterable[str], start: str) -> list[str]:
    return [word for word in dict.fromkeys(words) if word.startswith(start)]
