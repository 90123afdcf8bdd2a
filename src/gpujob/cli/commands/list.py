"""`gpujob list`."""

import sys
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import ListPrinter
from gpujob.cli.printing.reports import none_found, show_screen
from gpujob.cli.printing.terminal import showing_warnings
from gpujob.cli.session import check_choice, jobs_argument, with_client

if TYPE_CHECKING:
    from gpujob.sdk.insight import Summary

_FEWEST_ROWS = 100
"""With fewer rows than this, wait for the deleted jobs that follow, so that columns line up."""


def _parse_phases(_ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str]:
    from gpujob.sdk import parse_phase

    try:
        return [parse_phase(word) for value in values for word in value.split(",")]
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


@click.command("list")
@jobs_argument
@click.option(
    "--phase",
    metavar="PHASE",
    multiple=True,
    callback=_parse_phases,
    help="Only jobs in this phase, such as running, suspended or failed. May repeat.",
)
@click.option("--history", is_flag=True, help="Deleted jobs too, after the others, newest first.")
@click.option("--user", metavar="NAME", help="Only the jobs that this user submitted.")
@click.option("--mine", is_flag=True, help="Only the jobs that you submitted.")
@all_namespaces_option
@selector_option
@output_option()
@connection_options
def list_jobs(
    names: tuple[str, ...],
    all_namespaces: bool,
    selector: str | None,
    output: str | None,
    **filters: Any,
) -> None:
    """List jobs, each with the reason why it waits or ended.

    PODS counts running pods, or succeeded ones once the job has succeeded. RESTARTS is retries
    plus disruptions. RAN leaves out the time spent waiting. A * after COMMIT means that the folder
    of --code had uncommitted changes. A narrow terminal leaves out the last columns.

    USER is the submitter's login name, or $GPUJOB_USER. It is a courtesy, not a proof: anyone who
    may edit a job can change it.
    """
    check_choice(names, selector, all_namespaces)
    if filters["mine"] and filters["user"] is not None:
        raise click.UsageError("Give --mine or --user, not both.")
    choice: dict[str, Any] = {"all_namespaces": all_namespaces, "names": names, **filters}

    async def work(client: "gpujob.AsyncClient") -> None:
        if output:
            await _print_stored(client.documents_in_parts(selector, **choice), output)
        elif not await _print_table(
            client.summaries_in_parts(selector, **choice),
            namespaces=all_namespaces,
            history=filters["history"],
        ):
            none_found(client, all_namespaces)

    with showing_warnings():
        with_client(work)


async def _print_table(parts: "AsyncIterator[list[Summary]]", **layout: bool) -> bool:
    """Print the parts as one table, and return whether there was any job."""
    from datetime import UTC, datetime

    from gpujob.cli.screens.jobs import job_table

    widths: list[int] = []
    jobs: list[Summary] = []

    def show() -> None:
        show_screen(partial(job_table, jobs, datetime.now(UTC), widths=widths, **layout))
        jobs.clear()

    async for part in parts:
        jobs += part
        if len(jobs) >= (_FEWEST_ROWS if layout["history"] else 1):
            show()
    if jobs:
        show()
    return bool(widths)


async def _print_stored(parts: AsyncIterator[list[dict[str, Any]]], output: str) -> None:
    """Print jobs as kubectl does: whole, without managed fields, and always in a List."""
    printer = ListPrinter(output)
    async for part in parts:
        for job in part:
            job["metadata"].pop("managedFields", None)
            printer.add(job)
        sys.stdout.buffer.flush()
    printer.finish()
