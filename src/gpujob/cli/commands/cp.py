"""`gpujob cp`: files to and from a job."""

from typing import Any

import click

from gpujob.cli.parsing.rank_options import container_option, rank_options, showing_remote_warnings
from gpujob.cli.printing.transfers import showing_progress
from gpujob.cli.session import with_client


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("destination", type=click.Path(readable=False))
@container_option
@rank_options
def cp(source: str, destination: str, **where: Any) -> None:
    """Copy a file or a folder to or from a job.

    One of the two is JOB:PATH. As with cp -r, the copy goes into a folder that exists, and
    FOLDER/. stands for what the folder holds. Once the job has ended or is deleted, its
    outputs can still be copied.
    """
    with showing_remote_warnings(), showing_progress() as bar:
        with_client(lambda client: client.cp(source, destination, on_progress=bar, **where))
