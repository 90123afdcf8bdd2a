"""`gpujob describe`."""

from collections.abc import Sequence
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
    """Show jobs in full: attempts on a timeline, and ranks as a grid."""
    from gpujob.cli.screens.describe import describe_screen

    async def read(client: "gpujob.AsyncClient") -> "list[Description]":
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            none_found(client, all_namespaces)
        return [await client.describe(job) for job in jobs]

    found = with_client(read)
    if output:
        print_data([found[0] if len(names) == 1 else {"items": found}], output)
    elif found:
        show_screen(lambda width: describe_screen(found, width))
