"""What the commands that change jobs share."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

import gpujob
from gpujob.cli.options import (
    all_namespaces_option,
    combined,
    connection_options,
    files_option,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_data
from gpujob.cli.session import check_choice, jobs_argument, read_files, with_client
from gpujob.cli.terminal import say

if TYPE_CHECKING:
    from gpujob.sdk.client import JobRef

Act = Callable[["gpujob.AsyncClient", "JobRef"], Awaitable["gpujob.GpuJob | None"]]


acts_on_jobs = combined(
    jobs_argument,
    files_option(required=False),
    selector_option,
    click.option("--all", "everything", is_flag=True, help="Every job in the namespace."),
    all_namespaces_option,
    output_option(),
    connection_options,
)


def for_each(
    act: Act,
    done: str,
    *,
    names: tuple[str, ...],
    files: tuple[str, ...],
    selector: str | None,
    everything: bool,
    all_namespaces: bool,
    output: str | None,
) -> None:
    """As with kubectl, one job's refusal does not keep the action from the others."""
    from gpujob.api.names import GROUP, KIND

    check_choice(names, selector, all_namespaces)
    if sum(map(bool, (names, files, selector, everything))) != 1:
        raise click.UsageError("Say which jobs, with one of: names, -f, -l or --all.")
    named: list[JobRef] = [*names, *read_files(files)] if files else [*names]
    changed: list[gpujob.GpuJob] = []

    async def work(client: "gpujob.AsyncClient") -> int:
        jobs = named or await client.list(selector, all_namespaces=all_namespaces)
        if not jobs:
            say("No jobs found.")
        refusals = 0
        for job in jobs:
            try:
                result = await act(client, job)
            except (gpujob.JobError, gpujob.ApiError) as error:
                say(f"Error: {error}")
                refusals += 1
                continue
            if result and output:
                changed.append(result)
            elif result:
                click.echo(f"{KIND.lower()}.{GROUP}/{result.name} {done}")
        return refusals

    refusals = with_client(work)
    if output and changed:
        print_data(changed, output)
    sys.exit(1 if refusals else 0)
