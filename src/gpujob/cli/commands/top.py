"""`gpujob top`."""

from collections.abc import Iterable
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
from gpujob.cli.printing.reports import show_screen
from gpujob.cli.session import with_client

if TYPE_CHECKING:
    from rich.text import Text

    from gpujob.sdk.insight import Overview


@click.command()
@all_namespaces_option
@selector_option
@click.option("--once", is_flag=True, help="Print once, as in a pipe.")
@output_option(formats=("json", "yaml"))
@connection_options
def top(all_namespaces: bool, selector: str | None, once: bool, output: str | None) -> None:
    """Watch jobs, and the GPUs in use on each node.

    In a terminal it stays up to date until you press q, and says so if the cluster stops answering.
    It counts every pod's GPUs, whoever made it, and marks a cordoned or unready node with !. A
    small window leaves out full nodes and finished jobs first.
    """
    import logging
    from contextlib import aclosing

    from gpujob.cli.screens.layout import can_redraw, terminal
    from gpujob.cli.screens.live import keep_showing
    from gpujob.cli.screens.top import top_screen

    def draw(overview: "Overview", width: int | None, height: int | None) -> "Iterable[Text]":
        return top_screen(overview, width, height, namespaces=all_namespaces)

    async def watch(client: "gpujob.AsyncClient") -> None:
        console = terminal()
        is_live = not output and not once and can_redraw(console)
        overviews = client.top(selector, all_namespaces=all_namespaces, early=is_live)
        async with aclosing(overviews):
            if is_live:
                await keep_showing(console, overviews, draw)
            elif output:
                print_data([await anext(overviews)], output)
            else:
                overview = await anext(overviews)
                show_screen(lambda width: draw(overview, width, None))

    # The screen reports an outage itself, and a log line would scroll it.
    logging.getLogger("gpujob.runtime").addHandler(logging.NullHandler())
    with_client(watch)
