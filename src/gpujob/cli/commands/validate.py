"""`gpujob validate`."""

import click

from gpujob.cli.options import files_option
from gpujob.cli.reading import read_loaded


@click.command()
@files_option()
def validate(files: tuple[str, ...]) -> None:
    """Check jobs, and report every mistake with its line."""
    for loaded in read_loaded(files):
        click.echo(f"{loaded.job.name or loaded.job.metadata.generate_name} is valid")
