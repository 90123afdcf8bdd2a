"""The jobs of `-f`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gpujob.files import LoadedJob


def read_loaded(files: tuple[str, ...]) -> "list[LoadedJob]":
    from gpujob.files import read_jobs

    jobs = read_jobs(files)
    for loaded in jobs:
        for warning in loaded.warnings:
            click.echo(f"Warning: {warning}", err=True)
    return jobs
