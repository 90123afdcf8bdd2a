"""`gpujob watch`: the stream of changes that a controller would see."""

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.session import check_choice, jobs_argument, with_client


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
    check_choice(names, selector, all_namespaces)

    async def work(client: "gpujob.AsyncClient") -> None:
        async for event in client.watch_all(selector, all_namespaces=all_namespaces):
            if event.job and (not names or event.job.name in names):
                _print(event.type.lower(), event.job, all_namespaces, output)
            elif not event.job and not output:
                click.echo(
                    "list started" if event.type == "ListStarted" else "list complete, watching"
                )

    with_client(work)


def _print(verb: str, job: "gpujob.GpuJob", with_namespace: bool, output: str | None) -> None:

    from gpujob.sdk import Job

    if output == "yaml":
        click.echo("---")
    if output:
        print_data([job], output)
    else:
        name = f"{job.namespace}/{job.name}" if with_namespace else job.name
        click.echo(f"  {verb:8} {name} gpus={Job(job).gpus} v{job.resource_version}")
