"""`gpujob wait`, for scripts."""

import sys

import click

import gpujob
from gpujob.cli.parsing.options import (
    Seconds,
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import chosen_jobs, jobs_argument, with_client

_TIMED_OUT = 124  # As with timeout(1).
_GOALS = ("Succeeded", "Running", "Pending", "Suspended", "Aborted", "Terminated", "Failed")
_QUIET_SECONDS = 2


@click.command()
@jobs_argument
@click.option(
    "--for",
    "goal",
    type=click.Choice(_GOALS, case_sensitive=False),
    metavar="PHASE",
    default=_GOALS[0],
    help=f"One of {_GOALS[0]} (the default), {', '.join(_GOALS[1:])}.",
)
@click.option("--timeout", metavar="DURATION", type=Seconds(), help="Such as 90s. By default none.")
@selector_option
@all_namespaces_option
@output_option()
@connection_options
def wait(
    names: tuple[str, ...],
    goal: str,
    timeout: float | None,
    selector: str | None,
    all_namespaces: bool,
    output: str | None,
) -> None:
    """Wait for jobs to succeed, or to reach another phase.

    The exit code is 0 if they all do, 124 if the time runs out, and otherwise that of the first
    failure, or 1. With -o, every job is printed as it was last seen.
    """
    if not names and not selector:
        raise click.UsageError("Say which jobs, with names or -l.")

    import asyncio

    from gpujob.api.types.resource import GpuJob
    from gpujob.sdk.errors import JobError, JobFailed, WaitTimeout
    from gpujob.sdk.jobs import outcome
    from gpujob.sdk.jobs.waiting import Ending, wait_for_all
    from gpujob.sdk.text import printable

    awaited: dict[str, GpuJob] = {}
    exit_codes: list[int] = []

    def on_version(job: GpuJob) -> None:
        earlier, awaited[job.uid] = awaited.get(job.uid), job
        if outcome.is_suspended(job) and not (earlier and outcome.is_suspended(earlier)):
            say(f"{job.name} is Suspended. Waiting until it is resumed, and then {goal}.")

    def on_ending(job: GpuJob, error: JobError | None) -> None:
        awaited.pop(job.uid, None)
        if error:
            say(f"Error: {error}")
            otherwise = _TIMED_OUT if isinstance(error, WaitTimeout) else 1
            exit_codes.append(error.exit_code if isinstance(error, JobFailed) else otherwise)
        elif not output:
            click.echo(f"{job.name} is {goal if outcome.is_in(job, goal) else 'Succeeded'}")

    def say_what_for() -> None:
        if active := [job for job in awaited.values() if not outcome.is_suspended(job)]:
            first, others = active[0], f" and {len(active) - 1:,} more" * (len(active) > 1)
            state = printable(outcome.state(first))
            say(f"Waiting for {first.name}{others} to be {goal}. {first.name} is {state}")

    async def work(client: "gpujob.AsyncClient") -> list[Ending]:
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            raise click.ClickException(f"no job matches {selector}")
        asyncio.get_running_loop().call_later(_QUIET_SECONDS, say_what_for)
        return await wait_for_all(
            client.kube, jobs, goal, timeout, on_version=on_version, on_ending=on_ending
        )

    endings = with_client(work)
    if output:
        print_data([job for job, _ in endings], output)
    sys.exit(exit_codes[0] if exit_codes else 0)
