"""`gpujob why`."""

import click

from gpujob.cli.answers import cluster_flags, format_option, print_data, show_screen
from gpujob.cli.options import (
    connection_options,
)
from gpujob.cli.session import job_argument, with_client


@click.command()
@job_argument
@format_option("json", "yaml")
@connection_options
def why(name: str, output: str | None) -> None:
    """Say why a job waits, failed or is silent, and what to do next."""
    from gpujob.cli.screens.why import why_screen
    from gpujob.sdk.insight import explain

    answer = with_client(lambda client: explain(client.kube, name, namespace=client.namespace))
    if output:
        print_data(answer, output)
    else:
        show_screen(lambda width: why_screen(answer, width, cluster_flags()))
