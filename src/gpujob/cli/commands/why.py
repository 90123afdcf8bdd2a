"""`gpujob why`."""

import click

from gpujob.cli.parsing.options import (
    connection_options,
    output_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import flags_for_advice, show_screen
from gpujob.cli.session import job_argument, with_client


@click.command()
@job_argument
@output_option(formats=("json", "yaml"))
@connection_options
def why(name: str, output: str | None) -> None:
    """Say why a job waits, failed or is silent, and what to do next."""
    from gpujob.cli.screens.why import why_screen

    answer = with_client(lambda client: client.why(name))
    if output:
        print_data([answer], output)
    else:
        show_screen(lambda width: why_screen(answer, width, flags_for_advice()))
