"""`gpujob cp`: files to and from a running job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from gpujob.cli.parsing.rank_options import container_option, rank_options, showing_remote_warnings
from gpujob.cli.session import with_client


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("destination", type=click.Path(readable=False))
@container_option
@rank_options
def cp(source: str, destination: str, **where: Any) -> None:
    """Copy a file or a folder to or from a running job.

    One of the two is JOB:PATH. As with cp -r, the copy goes into a folder that exists, and
    FOLDER/. stands for what the folder holds.
    """
    with (
        showing_remote_warnings(),
        _progress_bar() if sys.stderr.isatty() else nullcontext() as bar,
    ):
        with_client(lambda client: client.cp(source, destination, on_progress=bar, **where))


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int | None], object]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("", total=None)
        yield lambda done, total: display.update(bar, completed=done, total=total)
