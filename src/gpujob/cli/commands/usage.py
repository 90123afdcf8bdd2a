"""`gpujob usage`."""

import sys
from itertools import islice

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import none_found, show_screen
from gpujob.cli.printing.terminal import showing_warnings
from gpujob.cli.session import with_client

_PREVIEWED_ROWS = 20


def _check_grouping(_ctx: click.Context, _: click.Parameter, value: str) -> str:
    if value in ("job", "namespace", "user", "day") or value.removeprefix("label:") not in (
        "",
        value,
    ):
        return value
    raise click.BadParameter("give job, namespace, user, day or label:KEY, such as label:team")


@click.command()
@click.option(
    "--by",
    default="job",
    metavar="job|namespace|user|day|label:KEY",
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

    Lost hours were held by attempts that did not finish. Deleted jobs count too, for as long as
    the history has them. By day, a job's hours are shared among the days on which it ran.
    In CSV, a cell that a spreadsheet would take for a formula starts with an apostrophe.
    """
    from gpujob.cli.screens.layout import can_redraw, terminal
    from gpujob.cli.screens.live import previews
    from gpujob.cli.screens.usage import usage_table
    from gpujob.sdk.insight import Usage, write_csv

    async def read(client: "gpujob.AsyncClient") -> Usage:
        with previews(console := terminal()) as preview:

            def show_part(part: Usage) -> None:
                if rows := part.rows[:_PREVIEWED_ROWS]:
                    table = usage_table(
                        Usage(part.by, rows), console.width, namespaces=all_namespaces
                    )
                    so_far = f"after {part.jobs:,} jobs" if part.jobs else "so far"
                    note = f"The costliest {so_far}. Still reading."
                    preview(islice(table, 1 + len(rows)), note)  # With no total.

            on_part = show_part if not output and can_redraw(console) else None
            summed = await client.usage(
                selector, all_namespaces=all_namespaces, by=by, since=since, on_part=on_part
            )
        if not summed.rows:
            none_found(client, all_namespaces)
        return summed

    with showing_warnings():
        summed = with_client(read)
    if output == "csv":
        write_csv(summed, sys.stdout)
    elif output:
        print_data([{"items": summed.records()}], output)
    elif summed.rows:
        show_screen(lambda width: usage_table(summed, width, namespaces=all_namespaces))
