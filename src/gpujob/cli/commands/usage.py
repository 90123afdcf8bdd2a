"""`gpujob usage`."""

import sys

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
from gpujob.cli.session import with_client


def _check_grouping(_ctx: click.Context, _: click.Parameter, value: str) -> str:
    if value in ("job", "namespace") or value.removeprefix("label:") not in ("", value):
        return value
    raise click.BadParameter("give job, namespace or label:KEY, such as label:team")


@click.command()
@click.option(
    "--by",
    default="job",
    metavar="job|namespace|label:KEY",
    callback=_check_grouping,
    help="What to sum by.  [default: job]",
)
@click.option(
    "--since",
    metavar="WHEN",
    help="Only jobs that were active in the last 7d, say, or since a time. Each counts whole.",
)
@all_namespaces_option
@selector_option
@output_option(formats=("json", "yaml", "csv"))
@connection_options
def usage(
    by: str, since: str | None, all_namespaces: bool, selector: str | None, output: str | None
) -> None:
    """Sum GPU-hours, useful and lost.

    Lost hours were held by attempts that did not finish. Deleted jobs are not counted.
    In CSV, a cell that a spreadsheet would take for a formula starts with an apostrophe.
    """
    from gpujob.cli.screens.usage import usage_records, usage_table, write_csv
    from gpujob.sdk.insight import Usage

    async def read(client: "gpujob.AsyncClient") -> Usage:
        summed = await client.usage(selector, all_namespaces=all_namespaces, by=by, since=since)
        if not summed.rows:
            none_found(client, all_namespaces)
        return summed

    summed = with_client(read)
    if output == "csv":
        write_csv(summed, sys.stdout)
    elif output:
        print_data([{"items": usage_records(summed)}], output)
    elif summed.rows:
        show_screen(lambda width: usage_table(summed, width, namespaces=all_namespaces))
