"""What Tab offers. Any message would land in the line that is being typed, so none is printed."""

from collections.abc import Iterable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

import gpujob

_SECONDS = 2


def files(_ctx: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")]


def plugins(_ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gpujob.api.validation.plugin_names import BUILT_IN

    return _starting(BUILT_IN, start)


def contexts(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gpujob.sdk.registries import context_names

    with suppress(gpujob.KubeError):
        return _starting(context_names(ctx.meta.get("gpujob.kubeconfig")), start)
    return []


def jobs(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return _starting((job.name for job in _stored(ctx)), start)


def tasks(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Of the jobs that the line names, or else of all."""
    from gpujob.api.job import Job

    stored = _stored(ctx)
    words = {*ctx.args, *(ctx.params.get("names") or ()), ctx.params.get("name")}
    named = [job for job in stored if job.name in words]
    return _starting((task for job in named or stored for task in Job(job).tasks), start)


def _stored(ctx: click.Context) -> "list[gpujob.GpuJob]":
    import asyncio

    from gpujob.cli.session import with_client

    with suppress(gpujob.KubeError, gpujob.JobError, TimeoutError), ctx.scope(cleanup=False):
        return with_client(lambda client: asyncio.wait_for(client.list(), _SECONDS))
    return []


def _starting(words: Iterable[str], start: str) -> list[str]:
    return [word for word in dict.fromkeys(words) if word.startswith(start)]
