"""`gpujob progress`."""

import sys

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.reports import none_found, show_screen
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import check_choice, jobs_argument, with_client


@click.command()
@jobs_argument
@click.option("--rank", type=click.IntRange(min=0), help="Whose log to read.  [default: 0]")
@click.option(
    "--tail",
    type=click.IntRange(min=-1),
    default=100_000,
    show_default=True,
    help="Read only this many last lines of a log, or with -1 all.",
)
@click.option(
    "--sort",
    metavar="METRIC",
    help="Order the jobs by this metric's last value, least first. -METRIC is greatest first.",
)
@selector_option
@all_namespaces_option
@output_option(formats=("json", "yaml", "csv"))
@connection_options
def progress(
    names: tuple[str, ...],
    rank: int | None,
    tail: int,
    sort: str | None,
    selector: str | None,
    all_namespaces: bool,
    output: str | None,
) -> None:
    """Show step, time left and metrics, read from the logs.

    One job gets its curves, and several get one table. CSV has a row for each point.

    It reads rank 0's log, or the last rank's if that has no numbers, through all attempts of the
    run. Bars of downloads, tokenizers and evaluations are passed over, and a line with no step of
    its own gets the last one printed. Every number was printed, except a time left that no line
    shows, which comes from the pace of the steps and needs a total. A curve keeps at most 2,000
    points, with its highest and lowest among them, and none is averaged.
    """
    if not names and not selector:
        raise click.UsageError("Say which jobs, with names or -l.")
    check_choice(names, selector, all_namespaces)

    from gpujob.cli.screens.layout import can_redraw, terminal
    from gpujob.cli.screens.live import previews
    from gpujob.cli.screens.progress import progress_screen
    from gpujob.sdk.insight import Progress, count, write_csv

    async def read(client: "gpujob.AsyncClient") -> list[Progress]:
        with previews(console := terminal()) as preview:

            def show_part(part: list[Progress]) -> None:
                preview(progress_screen(part, console.width), "From the last lines. Still reading.")

            found = await client.progress(
                *names,
                selector=selector,
                all_namespaces=all_namespaces,
                rank=rank,
                tail=None if tail < 0 else tail,
                sort=sort,
                on_part=show_part if not output and can_redraw(console) else None,
            )
        if not found:
            none_found(client, all_namespaces)
        return found

    found = with_client(read)
    if output == "csv":
        write_csv(found, sys.stdout)
    elif output:
        print_data([found[0] if len(names) == 1 else {"items": found}], output)
    elif found:
        show_screen(lambda width: progress_screen(found, width, is_sorted=bool(sort)))
    if any(job.is_cut for job in found):
        say(f"It read only the last {count(tail, 'line')} of a log. For all, add --tail=-1.")
