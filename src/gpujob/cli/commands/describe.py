"""`gpujob describe`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gpujob.cli.answers import format_option, none_found, print_data, show_screen
from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    selector_option,
)
from gpujob.cli.session import chosen_jobs, jobs_argument, with_client

if TYPE_CHECKING:
    from gpujob.sdk.client import AsyncClient
    from gpujob.sdk.insight import Description


@click.command()
@jobs_argument
@all_namespaces_option
@selector_option
@format_option("json", "yaml")
@connection_options
def describe(
    names: Sequence[str], all_namespaces: bool, selector: str | None, output: str | None
) -> None:
    """Show jobs in full: attempts on a timeline, and ranks as a grid."""
    from gpujob.cli.screens.describe import describe_screen
    from gpujob.sdk import insight

    async def read(client: "AsyncClient") -> "list[Description]":
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            none_found(client, all_namespaces)
        return [await insight.describe(client.kube, j.name, namespace=j.namespace) for j in jobs]

    found = with_client(read)
    if output:
        print_data(found[0] if len(names) == 1 else {"items": found}, output)
    elif found:
        show_screen(lambda width: describe_screen(found, width))
