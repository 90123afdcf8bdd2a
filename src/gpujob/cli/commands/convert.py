"""`gpujob convert`."""

import click

import gpujob
from gpujob.cli.parsing.options import cluster_flags, files_option, output_option
from gpujob.cli.printing.output import print_objects
from gpujob.cli.printing.terminal import showing_warnings


@click.command()
@files_option()
@output_option("yaml")
def convert(files: tuple[str, ...], output: str) -> None:
    """Print other kinds of job as GpuJobs that mean the same.

    What cannot be carried over is a warning on standard error. Other objects pass through.
    """
    with showing_warnings():
        documents = gpujob.convert_files(*files, **cluster_flags())
    print_objects(documents, output)
