"""What the commands that change jobs share."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from gpujob.cli.options import (
    Command,
    all_namespaces_option,
    connection_options,
    files_option,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_objects
from gpujob.cli.session import check_choice, jobs_argument, read_files, with_client
from gpujob.cli.terminal import say

if TYPE_CHECKING:
    from gpujob.api.resource import GpuJob
    from gpujob.sdk.client import AsyncClient, JobRef

Act = Callable[["AsyncClient", "JobRef"], Awaitable["GpuJob | None"]]


def acts_on_jobs(command: Command) -> Command:
    for option in (
        connection_options,
        output_option(),
        all_namespaces_option,
        click.option("--all", "everything", is_flag=True, help="Every job in the namespace."),
        selector_option,
        files_option(required=False),
        jobs_argument,
    ):
        command = option(command)
    return command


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
    import msgspec

    from gpujob.api.names import GROUP, KIND
    from gpujob.kube import ApiError
    from gpujob.sdk import JobError

    check_choice(names, selector, all_namespaces)
    if sum(map(bool, (names, files, selector, everything))) != 1:
        raise click.UsageError("Say which jobs, with one of: names, -f, -l or --all.")
    named: list[JobRef] = [*names, *read_files(files)] if files else [*names]
    changed: list[GpuJob] = []

    async def work(client: "AsyncClient") -> int:
        jobs = named or await client.list(selector, all_namespaces=all_namespaces)
        if not jobs:
            say("No jobs found.")
        refusals = 0
        for job in jobs:
            try:
                result = await act(client, job)
            except (JobError, ApiError) as error:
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
        print_objects(map(msgspec.to_builtins, changed), output)
    sys.exit(1 if refusals else 0)
