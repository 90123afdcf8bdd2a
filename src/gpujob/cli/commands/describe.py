"""`gpujob describe`."""

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import none_found
from gpujob.cli.session import check_choice, jobs_argument, with_client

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
    from gpujob.cli.screens.layout import show, terminal, width_of

    check_choice(names, selector, all_namespaces)
    kept: list[Description] = []

    async def work(client: "gpujob.AsyncClient") -> None:
        console, shown = terminal(), 0
        async for found in _descriptions(client, names, selector, all_namespaces):
            if output:
                kept.append(found)
                continue
            if shown:
                click.echo("\n")
            show(console, describe_screen([found], width_of(console)))
            shown += 1
        if not (shown or kept):
            none_found(client, all_namespaces)

    with_client(work)
    if output:
        print_data([kept[0] if len(names) == 1 else {"items": kept}], output)


async def _descriptions(
    client: "gpujob.AsyncClient", names: Sequence[str], selector: str | None, all_namespaces: bool
) -> "AsyncIterator[Description]":
    from gpujob.sdk.insight import describe_all
    from gpujob.sdk.jobs.listing import in_parts, read_job
    from gpujob.sdk.jobs.reading import MOST_NAMES

    if names:
        async for found in describe_all(client.kube, await client.list(names=names)):
            yield found
        return
    namespace = None if all_namespaces else client.namespace
    # So few come first that their pods can be asked for by name.
    async for jobs in in_parts(client.kube, namespace, selector, read_job, first=MOST_NAMES):
        async for found in describe_all(client.kube, jobs):
            yield found
