"""`gpujob watch`: the stream of changes that a controller would see."""

from typing import TYPE_CHECKING

import click

from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_objects
from gpujob.cli.session import check_choice, jobs_argument, with_client

if TYPE_CHECKING:
    from gpujob.api.resource import GpuJob
    from gpujob.sdk.client import AsyncClient


@click.command()
@jobs_argument
@selector_option
@all_namespaces_option
@output_option()
@connection_options
def watch(
    names: tuple[str, ...], selector: str | None, all_namespaces: bool, output: str | None
) -> None:
    """Print jobs, and then each change to them.

    A line has the job's total GPUs and its resource version. With -o, each version of a job is
    printed in that format instead.
    """
    from gpujob.kube import NotFound
    from gpujob.runtime import Changed, Deleted, ListComplete, Listed, ListStarted, Watcher
    from gpujob.sdk.stored import GPUJOBS, decode_job, not_installed

    check_choice(names, selector, all_namespaces)

    async def work(client: "AsyncClient") -> None:
        namespace = None if all_namespaces else client.namespace
        async for event in Watcher(
            client.kube, GPUJOBS, decode_job, namespace=namespace, label_selector=selector
        ):
            match event:
                case ListStarted() if not output:
                    click.echo("list started")
                case ListComplete() if not output:
                    click.echo("list complete, watching")
                case Listed(job) | Changed(job) | Deleted(job) if not names or job.name in names:
                    _print(type(event).__name__.lower(), job, all_namespaces, output)

    try:
        with_client(work)
    except NotFound:
        raise not_installed() from None


def _print(verb: str, job: "GpuJob", with_namespace: bool, output: str | None) -> None:
    import msgspec

    from gpujob.api.job import Job

    if output == "yaml":
        click.echo("---")
    if output:
        print_objects([msgspec.to_builtins(job)], output)
    else:
        name = f"{job.namespace}/{job.name}" if with_namespace else job.name
        click.echo(f"  {verb:8} {name} gpus={Job(job).gpus} v{job.resource_version}")
