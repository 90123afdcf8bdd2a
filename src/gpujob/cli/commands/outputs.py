"""`gpujob outputs`: what runs have kept."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import gpujob
from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import connection_options, output_option
from gpujob.cli.parsing.rank_options import showing_remote_warnings
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import show_screen
from gpujob.cli.printing.terminal import say
from gpujob.cli.printing.transfers import showing_progress
from gpujob.cli.session import with_client

if TYPE_CHECKING:
    from rich.text import Text


@click.command()
@click.argument("job", required=False, shell_complete=completion.jobs)
@click.argument("destination", metavar="[DEST]", required=False, type=click.Path(readable=False))
@click.option("--run", metavar="ID", help="An earlier run of that name, as the list shows it.")
@click.option("--claim", metavar="CLAIM", help="Look on this claim, and on no other.")
@output_option(formats=("json", "yaml"))
@connection_options
def outputs(job: str | None, destination: str | None, output: str | None, **which: Any) -> None:
    """List or download what jobs wrote, also after they are deleted.

    A download that was cut short goes on when you repeat the command.

    \b
      gpujob outputs                  the folder of every run
      gpujob outputs train            the files of one
      gpujob outputs train ./model    download them into this folder
    """
    from rich.filesize import decimal

    if which["run"] and not job:
        raise click.UsageError("--run needs the job's name.")
    with showing_remote_warnings(), showing_progress(wanted=destination is not None) as bar:
        found = with_client(
            lambda client: client.outputs(job, destination, on_progress=bar, **which)
        )
    if output:
        print_data([{"items": found}], output)
    elif not found:
        say(f"{job} has written no files." if job else "No outputs found.")
    elif destination is not None:
        size = decimal(sum(each.size or 0 for each in found))
        say(f"Downloaded {len(found):,} file{'s' * (len(found) > 1)} ({size}) to {destination}")
    else:
        show_screen(lambda _: _table(found))


def _table(found: "Sequence[gpujob.KeptRun | gpujob.KeptFile]") -> "Iterator[Text]":
    from rich.filesize import decimal

    from gpujob.cli.screens.layout import columns, heading, plain

    is_of_runs = isinstance(found[0], gpujob.KeptRun)
    titles = (
        ("JOB", "SIZE", "STARTED", "CLAIM", "RUN") if is_of_runs else ("PATH", "SIZE", "WRITTEN")
    )
    rows = [heading(*titles)]
    for each in found:
        size = "unknown" if each.size is None else decimal(each.size)
        if isinstance(each, gpujob.KeptRun):
            cells = [each.job, size, f"{each.started.astimezone():%F %R}", each.claim, each.run]
        else:
            cells = [each.path, size, f"{each.modified.astimezone():%F %R}"]
        rows.append([*map(plain, cells)])
    yield from columns(rows, right=[1])
