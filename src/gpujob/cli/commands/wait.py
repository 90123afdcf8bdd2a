"""`gpujob wait`, for scripts."""

import sys

import click

import gpujob
from gpujob import sdk
from gpujob.cli.parsing.options import (
    Seconds,
    all_namespaces_option,
    connection_options,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import check_choice, jobs_argument, with_client

_TIMED_OUT = 124  # As with timeout(1).
_GOALS = ("Succeeded", "Running", "Pending", "Held", "Suspended", "Aborted", "Terminated", "Failed")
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
    check_choice(names, selector, all_namespaces)

    import asyncio

    report = _Report(goal, names_successes=not output)

    async def work(client: "gpujob.AsyncClient") -> None:
        async for event in client.wait_all(
            selector, all_namespaces=all_namespaces, names=names, until=goal, timeout=timeout
        ):
            if not report.latest:
                asyncio.get_running_loop().call_later(_QUIET_SECONDS, report.say_what_for)
            if event.job and event.type == "Waiting":
                report.still_waiting(event.job)
            elif event.job:
                report.ended(event.job, event.error)

    with_client(work)
    if not report.latest:
        raise click.ClickException(f"no job matches {selector}")
    if output:
        print_data(report.latest.values(), output)
    sys.exit(report.exit_code)


class _Report:
    """Tells the user how the wait goes, and keeps what the command ends with."""

    def __init__(self, goal: str, *, names_successes: bool) -> None:
        self.latest: dict[str, gpujob.GpuJob] = {}
        self.exit_code = 0
        self._goal = goal
        self._names_successes = names_successes
        self._awaited: dict[str, gpujob.GpuJob] = {}

    def still_waiting(self, job: "gpujob.GpuJob") -> None:
        earlier = self._awaited.get(job.uid)
        self.latest[job.uid] = self._awaited[job.uid] = job
        if sdk.is_suspended(job) and not (earlier and sdk.is_suspended(earlier)):
            say(f"{job.name} is Suspended. Waiting until it is resumed, and then {self._goal}.")
        elif _is_held(job) and not (earlier and _is_held(earlier)):
            say(f"{job.name} is {sdk.printable(sdk.state(job))}")

    def ended(self, job: "gpujob.GpuJob", error: "gpujob.JobError | None") -> None:
        self.latest[job.uid] = job
        self._awaited.pop(job.uid, None)
        if error:
            say(f"Error: {error}")
            code = _TIMED_OUT if isinstance(error, gpujob.WaitTimeout) else 1
            code = error.exit_code if isinstance(error, gpujob.JobFailed) else code
            self.exit_code = self.exit_code or code
        elif self._names_successes:
            has_succeeded = job.status and job.status.phase is gpujob.Phase.SUCCEEDED
            click.echo(f"{job.name} is {'Succeeded' if has_succeeded else self._goal}")

    def say_what_for(self) -> None:
        if active := [job for job in self._awaited.values() if not _waits_for_a_person(job)]:
            first, others = active[0], f" and {len(active) - 1:,} more" * (len(active) > 1)
            state = sdk.printable(sdk.state(first))
            say(f"Waiting for {first.name}{others} to be {self._goal}. {first.name} is {state}")


def _is_held(job: "gpujob.GpuJob") -> bool:
    return job.status is not None and job.status.phase is gpujob.Phase.HELD


def _waits_for_a_person(job: "gpujob.GpuJob") -> bool:
    """Whether the job waits for a person, which `still_waiting` has said."""
    return sdk.is_suspended(job) or _is_held(job)
