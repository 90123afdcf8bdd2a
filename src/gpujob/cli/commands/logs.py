"""`gpujob logs`: the output of all of a job's pods, merged."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import click

import gpujob
from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import all_namespaces_option, connection_options, selector_option
from gpujob.cli.printing.terminal import say, warn
from gpujob.cli.session import chosen_jobs, jobs_argument, with_client

if TYPE_CHECKING:
    from gpujob.cli.following.log_printer import LogPrinter

_RANKS = re.compile(r"[0-9]{1,6}(-[0-9]{1,6})?(,[0-9]{1,6}(-[0-9]{1,6})?)*")


def _parse_ranks(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> set[int]:
    from gpujob.sdk import parse_indexes

    for value in values:
        if not _RANKS.fullmatch(value) or not all(map(parse_indexes, value.split(","))):
            raise click.BadParameter(f"{value!r} is not a list of ranks such as 0,4-7")
    return parse_indexes(",".join(values))


def _parse_pattern(
    _ctx: click.Context, _parameter: click.Parameter, value: str | None
) -> re.Pattern[str] | None:
    try:
        return re.compile(value) if value else None
    except re.error as error:
        raise click.BadParameter(f"not a regular expression: {error}") from error


@click.command()
@jobs_argument
@click.option("-f", "--follow", is_flag=True, help="Keep reading, across restarts, to the end.")
@click.option(
    "--task",
    "tasks",
    metavar="NAME",
    shell_complete=completion.tasks,
    multiple=True,
    help="Only this task. May repeat.",
)
@click.option(
    "--rank",
    "ranks",
    metavar="RANKS",
    multiple=True,
    callback=_parse_ranks,
    help="Only these pods, such as 0,4-7: by RANK if a plugin sets it, or else by index.",
)
@click.option(
    "--grep",
    "pattern",
    metavar="REGEX",
    callback=_parse_pattern,
    help="Only lines that match this Python pattern.",
)
@click.option(
    "--tail",
    type=click.IntRange(min=-1),
    default=-1,
    help="Only this many past lines of each container, counted before --grep.",
)
@click.option("--since", metavar="WHEN", help="Only lines newer than 10m, say, or than a time.")
@click.option(
    "--attempt", type=click.IntRange(min=0), metavar="N", help="Only this attempt, counted from 0."
)
@click.option("-p", "--previous", is_flag=True, help="Only the attempt before the latest.")
@click.option(
    "--fold",
    is_flag=True,
    help="Print once a line that several ranks print. With -f, it delays lines by up to 2 s "
    "and holds at most 8 MiB.",
)
@click.option("--timestamps", is_flag=True, help="Show when each line was printed.")
@click.option("--no-prefix", is_flag=True, help="Leave out the pod's name before each line.")
@selector_option
@all_namespaces_option
@connection_options
def logs(
    names: tuple[str, ...],
    follow: bool,
    tasks: tuple[str, ...],
    ranks: set[int],
    pattern: re.Pattern[str] | None,
    tail: int,
    since: str | None,
    attempt: int | None,
    previous: bool,
    fold: bool,
    timestamps: bool,
    no_prefix: bool,
    selector: str | None,
    all_namespaces: bool,
) -> None:
    """Print the logs of all of a job's pods, merged.

    Lines come in the order of their timestamps, or with -f as they arrive. The prefix is
    [task-index], with job/ before it for several jobs, and /container after it for any but a pod's
    first. Logs that are gone or cut short are named on standard error.

    A job that keeps outputs also keeps its whole logs. Without -f, this reads them whenever its
    pods lack some lines: after a restart, the rotation of a log, or the job's deletion.

    Escape codes and control characters are removed, invalid UTF-8 is replaced, and a line is split
    after 65,536 characters. With -f, a progress bar is redrawn on a terminal and printed every 5 s
    in a pipe.

    With -f, a connection that is cut, or silent for 2 minutes, is reopened where it was. If a
    restart deletes a failed pod unread, the last lines in the job's status stand in. Once the job
    is over, a pod that is still stopping is read until it has been silent for 3 s.
    """
    if not names and not selector:
        raise click.UsageError("Say which jobs, with names or -l.")

    from gpujob.cli.following.attach import attach
    from gpujob.cli.following.log_printer import LogPrinter
    from gpujob.sdk import folder_of

    filters: dict[str, Any] = {
        "tasks": tasks,
        "ranks": ranks,
        "pattern": pattern,
        "tail": None if tail < 0 else tail,
        "since": since,
        "attempt": attempt,
        "previous": previous,
    }

    async def work(client: "gpujob.AsyncClient") -> None:
        is_following = follow
        try:
            jobs = await chosen_jobs(client, names, selector, all_namespaces)
        except gpujob.JobNotFound:
            jobs, is_following = [await client.get(name, history=True) for name in names], False
            if not all(map(folder_of, jobs)):
                raise
        if not jobs:
            say("No jobs found.")
            return
        printer = LogPrinter(
            jobs, prefix=not no_prefix, timestamps=timestamps, folded=fold, following=is_following
        )
        if is_following:
            await attach(client, jobs, printer, **filters)
            return
        async with aclosing(client.logs_all(jobs, **filters)) as items:
            await _print_so_far(items, printer, is_latest=attempt is None and not previous)

    with_client(work)


async def _print_so_far(
    items: "AsyncIterator[list[gpujob.LogLine] | gpujob.Gap | gpujob.JobEvent]",
    printer: "LogPrinter",
    *,
    is_latest: bool,
) -> None:
    from gpujob.sdk import printable, state

    attempt: int | None = None  # The latest that the current job has printed a line of.
    async for item in items:
        if isinstance(item, list):
            for line in item:
                # Say where a new attempt begins. Pods that restart in place hold several, which
                # would read as one.
                if attempt is not None and line.source.attempt > attempt:
                    printer.flush()
                    say(f"{line.source.job} restarted: attempt {line.source.attempt}")
                attempt = max(attempt or 0, line.source.attempt)
                printer.print(line)
            continue
        printer.flush()
        if isinstance(item, gpujob.Gap):
            warn(item)
        elif job := item.job:
            if attempt is None:
                say(printable(f"No lines to show. {job.name} is {state(job)}"))
                if job.status and job.status.attempt and is_latest:
                    say("For the attempt before this one, add --previous.")
            attempt = None
