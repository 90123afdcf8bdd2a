"""The commands that change jobs."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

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


def _acts_on_jobs(command: Command) -> Command:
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


@click.command()
@_acts_on_jobs
def suspend(**choice: Any) -> None:
    """Stop the pods of jobs and free their GPUs, until resumed."""
    _for_each(lambda client, job: client.suspend(job), "suspended", **choice)


@click.command()
@_acts_on_jobs
def resume(**choice: Any) -> None:
    """Start suspended or aborted jobs again."""
    _for_each(lambda client, job: client.resume(job), "resumed", **choice)


@click.command()
@_acts_on_jobs
def restart(**choice: Any) -> None:
    """Replace all pods of jobs, without spending a retry."""
    _for_each(lambda client, job: client.restart(job), "restarted", **choice)


@click.command()
@_acts_on_jobs
def terminate(**choice: Any) -> None:
    """Stop jobs for good, and keep their status."""
    _for_each(lambda client, job: client.terminate(job), "terminated", **choice)


@click.command()
@_acts_on_jobs
def complete(**choice: Any) -> None:
    """Stop jobs for good, and count them as Succeeded."""
    _for_each(lambda client, job: client.complete(job), "completed", **choice)


@click.command()
@click.option("--replicas", type=click.IntRange(min=0), required=True, help="How many pods.")
@click.option("--task", help="The task to scale, in a job that has several.")
@_acts_on_jobs
def scale(replicas: int, task: str | None, **choice: Any) -> None:
    """Change how many pods jobs have."""
    _for_each(lambda client, job: client.scale(job, replicas, task=task), "scaled", **choice)


@click.command()
@click.option("--ignore-not-found", is_flag=True, help="Pass over a job that does not exist.")
@_acts_on_jobs
def delete(ignore_not_found: bool, **choice: Any) -> None:
    """Delete jobs, with their pods and logs."""

    async def act(client: "AsyncClient", job: "JobRef") -> "GpuJob | None":
        from gpujob.sdk.errors import JobNotFound

        try:
            found = await client.get(job)
            await client.delete(found)
        except JobNotFound:
            if ignore_not_found:
                return None
            raise
        return found

    _for_each(act, "deleted", **choice)


def _for_each(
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
