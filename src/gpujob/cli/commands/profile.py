"""`gpujob profile`."""

import click

from gpujob.cli.parsing.options import connection_options, output_option
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import show_screen
from gpujob.cli.session import job_argument, with_client


@click.command()
@job_argument
@click.option("--seconds", type=float, default=5, show_default=True, help="How long to sample.")
@output_option(formats=("json", "yaml"))
@connection_options
def profile(name: str, seconds: float, output: str | None) -> None:
    """Show where each rank's time goes, the slow one first.

    It samples every rank while the job runs on, and names any that the others wait for, with its
    node and its line. Sample for at least five steps.
    """
    from gpujob.cli.screens.samples import profile_screen

    answer = with_client(lambda client: client.profile(name, seconds=seconds))
    if output:
        print_data([answer], output)
    else:
        show_screen(lambda width: profile_screen(answer, width))
