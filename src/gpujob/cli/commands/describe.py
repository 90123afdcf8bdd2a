"""`gpujob describe`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

import gpujob
from gpujob.cli.answers import none_found, show_screen
from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_data
from gpujob.cli.session import chosen_jobs, jobs_argument, with_client

if TYPE_CHECKING:
    from gpujob.sdk.insight import Description


@click.command()
@jobs_argument
@all_namespaces_option
@selector_option
@output_option(formats=("json", "yaml"))
@connection_options
def describe(
    names: Sequence[str], all_namespaces: bool, selector: str | None, output: str | None
) -> None:
    """Show jobs in full, with a timeline and a grid of ranks.

    Each cell of the grid is a pod. Past 512 pods in a task, a cell shows the worst of several, and
    the legend below it still gives exact ranks.
    """
    from gpujob.cli.screens.describe import describe_screen
    from gpujob.sdk.insight import describe_all

    kept: list[Description] = []

    async def work(client: "gpujob.AsyncClient") -> None:
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            none_found(client, all_namespaces)
        async for found in describe_all(client.kube, jobs):
            if output:
                kept.append(found)
                continue
            if found.job is not jobs[0]:
                click.echo("\n")
            show_screen(partial(describe_screen, [found]))

    with_client(work)
    if output:
        print_data([kept[0] if len(names) == 1 else {"items": kept}], output)
