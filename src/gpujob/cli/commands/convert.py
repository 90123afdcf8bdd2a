"""`gpujob convert`."""

import click

from gpujob.cli.options import files_option, output_option
from gpujob.cli.output import print_objects
from gpujob.cli.reading import read_loaded


@click.command()
@files_option()
@output_option("yaml")
def convert(files: tuple[str, ...], output: str) -> None:
    """Print Volcano Jobs as GpuJobs that mean the same.

    What cannot be carried over is a warning on standard error. A GpuJob passes through.
    """
    print_objects((loaded.document for loaded in read_loaded(files)), output)
