"""Applies one action to many jobs, for the commands that change jobs."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import click

import gpujob
from gpujob.cli.parsing.options import (
    all_namespaces_option,
    combined,
    connection_options,
    files_option,
    output_option,
    selector_option,
)
from gpujob.cli.printing.output import print_data, qualified_name
from gpujob.cli.printing.terminal import say, showing_warnings
from gpujob.cli.session import check_choice, jobs_argument, read_files, with_client

T = TypeVar("T")

_AT_ONCE = 16

Act = Callable[["gpujob.AsyncClient", "str | gpujob.GpuJob"], Awaitable["gpujob.GpuJob | None"]]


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
    only: "Callable[[gpujob.GpuJob], bool] | None" = None,
) -> None:
    """Act on each chosen job, print that it is `done`, and exit with 1 if any refused.

    As with kubectl, one job's refusal does not keep the action from the others. `only`
    narrows the jobs that -l or --all choose.
    """
    import asyncio

    check_choice(names, selector, all_namespaces)
    if sum(map(bool, (names, files, selector, everything))) != 1:
        raise click.UsageError("Say which jobs, with one of: names, -f, -l or --all.")
    named: list[str | gpujob.GpuJob] = [*names, *read_files(files)] if files else [*names]
    changed: list[gpujob.GpuJob] = []

    async def work(client: "gpujob.AsyncClient") -> int:
        listed = [] if named else await client.list(selector, all_namespaces=all_namespaces)
        if not (jobs := named or [*filter(only, listed)]):
            say("No jobs found.")
        turns = asyncio.Semaphore(_AT_ONCE)

        async def one(job: "str | gpujob.GpuJob") -> "gpujob.GpuJob | None":
            async with turns:
                return await act(client, job)

        refusals = 0
        tasks = [asyncio.create_task(one(job)) for job in jobs]
        try:
            for task in _with_a_bar(tasks, done):
                try:
                    result = await task
                except (gpujob.JobError, gpujob.ApiError) as error:
                    say(f"Error: {error}")
                    refusals += 1
                    continue
                if result and output:
                    changed.append(result)
                elif result:
                    name = qualified_name(result.api_version, result.kind, result.name)
                    print(f"{name} {done}", flush=True)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return refusals

    with showing_warnings():
        refusals = with_client(work)
    if output and changed:
        print_data(changed, output)
    sys.exit(1 if refusals else 0)


def _with_a_bar(items: Sequence[T], label: str) -> Iterator[T]:
    if len(items) <= _AT_ONCE or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    # Lines for the same terminal are printed above the bar. Those for a pipe stay there.
    console, shared = Console(stderr=True), sys.stdout.isatty()
    with Progress(console=console, transient=True, redirect_stdout=shared) as bar:
        yield from bar.track(items, description=label)
