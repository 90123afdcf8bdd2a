"""`gpujob describe`."""

from collections.abc import Sequence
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
        async for found in client.describe_all(
            selector, all_namespaces=all_namespaces, names=names
        ):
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
