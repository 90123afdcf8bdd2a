"""`gpujob validate`."""

import click

import gpujob
from gpujob.cli.parsing.options import cluster_flags, files_option
from gpujob.cli.printing.terminal import warn


@click.command()
@files_option()
def validate(files: tuple[str, ...]) -> None:
    """Check jobs, and report every mistake with its line."""
    for loaded in gpujob.validate(*files, **cluster_flags()):
        for warning in loaded.warnings:
            warn(warning)
        click.echo(f"{loaded.job.name or loaded.job.metadata.generate_name} is valid")
