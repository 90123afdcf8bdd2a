"""`gpujob doctor`."""

import sys

import click

from gpujob.cli.answers import cluster_flags, format_option, print_data, show_screen
from gpujob.cli.options import (
    connection_options,
)
from gpujob.cli.session import with_client


@click.command()
@format_option("json", "yaml")
@connection_options
def doctor(output: str | None) -> None:
    """Check the CRD, the controller, permissions, GPUs and gangs.

    It exits with 1 if a check fails, and with 0 if there are only warnings.
    """
    from gpujob.cli.screens.doctor import doctor_screen
    from gpujob.sdk.insight import check_cluster

    checks = with_client(lambda client: check_cluster(client.kube, namespace=client.namespace))
    if output:
        print_data({"items": checks}, output)
    else:
        show_screen(lambda width: doctor_screen(checks, width, cluster_flags()))
    if any(check.health == "failed" for check in checks):
        sys.exit(1)
