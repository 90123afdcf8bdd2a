"""`gpujob ui`."""

import click

import gpujob
from gpujob.cli.parsing.options import all_namespaces_option, connection_options
from gpujob.cli.printing.reports import flags_for_advice
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import with_client


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port on 127.0.0.1.  [default: any that is free]",
)
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@all_namespaces_option
@connection_options
def ui(port: int, no_browser: bool, all_namespaces: bool) -> None:
    """Show jobs, curves, GPUs and usage in a browser.

    It serves them on this machine until Ctrl-C, and prints the URL. That holds a token with which
    anyone on this machine could see and change your jobs, so keep it to yourself.
    """
    import asyncio
    import logging

    async def serve(client: "gpujob.AsyncClient") -> None:
        async with client.ui(
            port=port, no_browser=no_browser, all_namespaces=all_namespaces, command_flags=flags
        ) as url:
            click.echo(url)
            say("Open that link if no browser has. The dashboard runs until you press Ctrl-C.")
            await asyncio.Event().wait()

    flags = flags_for_advice()
    logging.getLogger("gpujob.runtime").addHandler(logging.NullHandler())  # The page tells it.
    with_client(serve)
