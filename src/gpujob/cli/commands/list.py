"""`gpujob list`."""

import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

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
from gpujob.cli.session import check_choice, jobs_argument, with_client

if TYPE_CHECKING:
    from msgspec import Raw

    from gpujob.sdk.insight import Summary

T = TypeVar("T")


def _parse_phases(_ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str]:
    from gpujob.sdk.jobs.outcome import parse_phase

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
@all_namespaces_option
@selector_option
@output_option()
@connection_options
def list_jobs(
    names: tuple[str, ...],
    phase: list[str],
    all_namespaces: bool,
    selector: str | None,
    output: str | None,
) -> None:
    """List jobs, each with the reason why it waits or ended.

    PODS counts running pods, or succeeded ones once the job has succeeded. RESTARTS is retries
    plus disruptions.
    """
    from gpujob.sdk.jobs.listing import in_parts

    check_choice(names, selector, all_namespaces)

    async def parts(
        client: "gpujob.AsyncClient", read: "Callable[[Raw], T]"
    ) -> AsyncIterator[list[T]]:
        from msgspec import Raw, json

        if names:
            named = await client.list_documents(names=names, phase=phase)
            yield [read(Raw(json.encode(job))) for job in named]
            return
        namespace = None if all_namespaces else client.namespace
        async for part in in_parts(client.kube, namespace, selector, read, phases=phase):
            yield part

    async def work(client: "gpujob.AsyncClient") -> None:
        if output:
            await _print_stored(parts(client, lambda data: data.copy()), output)
            return
        from gpujob.sdk.insight.reports.summaries import read_summary

        if not await _print_table(parts(client, read_summary), all_namespaces):
            none_found(client, all_namespaces)

    with_client(work)


async def _print_table(parts: "AsyncIterator[list[Summary]]", namespaces: bool) -> bool:
    """Whether there was any job."""
    from datetime import UTC, datetime

    from gpujob.cli.screens.jobs import job_table
    from gpujob.sdk.jobs.listing import FIRST_PART

    widths: list[int] = []
    async for part in parts:
        for start in range(0, len(part), FIRST_PART):  # A drawn row is far larger than a summary.
            jobs, now = part[start : start + FIRST_PART], datetime.now(UTC)
            show_screen(partial(job_table, jobs, now, namespaces=namespaces, widths=widths))
    return bool(widths)


async def _print_stored(parts: "AsyncIterator[list[Raw]]", output: str) -> None:
    """As kubectl does: whole, without managed fields, and in a List even if there is one."""
    from msgspec import json

    printer = ListPrinter(output)
    async for part in parts:
        for job in map(json.decode, part):
            job["metadata"].pop("managedFields", None)
            printer.add(job)
        sys.stdout.buffer.flush()
    printer.finish()
