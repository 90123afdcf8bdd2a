"""`gpujob stacks`."""

import click

from gpujob.cli.parsing.options import connection_options, output_option
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import show_screen
from gpujob.cli.session import job_argument, with_client


@click.command()
@job_argument
@output_option(formats=("json", "yaml"))
@connection_options
def stacks(name: str, output: str | None) -> None:
    """Show where each rank is in its Python code, the odd one first.

    Equal stacks are shown once. The job runs on.
    """
    from gpujob.cli.screens.samples import stacks_screen

    answer = with_client(lambda client: client.stacks(name))
    if output:
        print_data([answer], output)
    else:
        show_screen(lambda width: stacks_screen(answer, width))
