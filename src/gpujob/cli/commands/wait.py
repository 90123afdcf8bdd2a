"""`gpujob wait`, for scripts."""

import re
import sys

import click

import gpujob
from gpujob.cli.options import (
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.output import print_data
from gpujob.cli.session import chosen_jobs, jobs_argument, with_client
from gpujob.cli.terminal import say

_TIMED_OUT = 124  # As with timeout(1).
_GOALS = ("Succeeded", "Running", "Pending", "Aborted", "Terminated", "Failed")


def _parse_timeout(
    _ctx: click.Context, _parameter: click.Parameter, value: str | None
) -> float | None:
    from gpujob.api.model import DURATION
    from gpujob.api.units import parse_duration

    if value is None:
        return None
    duration = f"{value}s" if value.isdecimal() else value
    if not re.fullmatch(DURATION, duration):
        raise click.BadParameter(f"{value!r} is not a duration such as 90s or 1h30m")
    return parse_duration(duration).total_seconds()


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
@click.option(
    "--timeout", metavar="DURATION", callback=_parse_timeout, help="Such as 90s. By default none."
)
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
    failure, or 1.
    """
    if not names and not selector:
        raise click.UsageError("Say which jobs, with names or -l.")

    import asyncio

    from gpujob.sdk import outcome
    from gpujob.sdk.errors import JobError, JobFailed, WaitTimeout

    arrived: list[gpujob.GpuJob] = []
    exit_codes: list[int] = []

    async def wait_for(client: "gpujob.AsyncClient", job: "gpujob.GpuJob") -> None:
        try:
            job = await client.wait(job, until=goal, timeout=timeout)
        except JobError as error:
            say(f"Error: {error}")
            otherwise = _TIMED_OUT if isinstance(error, WaitTimeout) else 1
            exit_codes.append(error.exit_code if isinstance(error, JobFailed) else otherwise)
        else:
            arrived.append(job)
            if not output:
                click.echo(f"{job.name} is {outcome.current_phase(job)}")

    async def work(client: "gpujob.AsyncClient") -> None:
        jobs = await chosen_jobs(client, names, selector, all_namespaces)
        if not jobs:
            raise click.ClickException(f"no job matches {selector}")
        await asyncio.gather(*(wait_for(client, job) for job in jobs))

    with_client(work)
    if output and arrived:
        print_data(arrived, output)
    sys.exit(exit_codes[0] if exit_codes else 0)
