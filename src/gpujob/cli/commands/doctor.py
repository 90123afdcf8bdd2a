"""`gpujob doctor`."""

import sys

import click

from gpujob.cli.parsing.options import (
    connection_options,
    output_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import flags_for_advice, show_screen
from gpujob.cli.session import with_client


@click.command()
@output_option(formats=("json", "yaml"))
@connection_options
def doctor(output: str | None) -> None:
    """Check the CRD, the controller, permissions, GPUs and gangs.

    It also names the flags that a job needs on this cluster, and prints them for [tool.gpujob].
    It exits with 1 if a check fails, and with 0 if there are only warnings.
    """
    from gpujob.cli.screens.why import doctor_screen

    checks = with_client(lambda client: client.doctor())
    if output:
        print_data([{"items": checks}], output)
    else:
        show_screen(lambda width: doctor_screen(checks, width, flags_for_advice()))
    if any(check.health == "failed" for check in checks):
        sys.exit(1)
