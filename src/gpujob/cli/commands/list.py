"""`gpujob list`."""

from functools import partial
from typing import Any

import click

import gpujob
from gpujob.cli.answers import none_found, show_screen
from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_objects
from gpujob.cli.session import check_choice, jobs_argument, with_client


def _parse_phases(_ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str]:
    from gpujob.sdk.outcome import parse_phase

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
    from datetime import UTC, datetime

    from gpujob.cli.screens.jobs import job_table

    check_choice(names, selector, all_namespaces)
    choice: dict[str, Any] = {"all_namespaces": all_namespaces, "names": names, "phase": phase}

    async def read(client: "gpujob.AsyncClient") -> None:
        if output:
            _print_stored(await client.list_documents(selector, **choice), output)
        elif jobs := await client.summaries(selector, **choice):
            show_screen(partial(job_table, jobs, datetime.now(UTC), namespaces=all_namespaces))
        else:
            none_found(client, all_namespaces)

    with_client(read)


def _print_stored(jobs: list[dict[str, Any]], output: str) -> None:
    """As kubectl does: whole, without managed fields, and in a List even if there is one."""
    for job in jobs:
        job["metadata"].pop("managedFields", None)
    whole = {"apiVersion": "v1", "kind": "List", "items": jobs}
    print_objects(jobs if output == "name" else [whole], output)
