"""What `gpujob dev` does at the terminal: wait for the box, and run a shell in it."""

import asyncio
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, nullcontext, redirect_stdout, suppress

import click

from gpujob import ApiError, AsyncClient, GpuJob, JobError, KubeError, Phase, Sync
from gpujob.cli import exec_io
from gpujob.cli.following.attach import attach
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.cli.parsing.options import cluster_flags
from gpujob.cli.parsing.rank_options import showing_remote_warnings
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say, warn
from gpujob.cli.session import with_client
from gpujob.sdk import current_phase, is_over, parse_length, printable, shell_command, state

_KILLED = 137
_QUIET_SECONDS = _LAST_LINES_SECONDS = 5


def work_in(job: GpuJob, folder: str | None, command: Sequence[str] | None) -> int:
    """Run the command, or if it is empty a shell, or if it is None nothing. Returns its code."""
    is_shell = command is not None and not command and sys.stdin.isatty()

    async def work(client: AsyncClient) -> int:
        keys = exec_io.SharedStdin()
        while True:
            async with AsyncExitStack() as stack:
                with redirect_stdout(sys.stderr):  # Standard output is the command's.
                    sync = await _await_box(client, job, folder, stack)
                _say_what_is_sent(job, sync, is_shell=is_shell)
                try:
                    code = 0 if command is None else await _run(client, job, command, keys)
                    break
                except KubeError as error:
                    if not is_shell or isinstance(error, ApiError):
                        raise
                    say(printable(f"\nThe shell was cut off: {error}. Opening a new one."))
            await asyncio.sleep(1)
        if is_shell and code == _KILLED:
            say("\nThe shell was killed, as it is when its pod ends.")
        if sync.conflicts and is_shell:
            warn(printable(f"still changed in the pod, and not sent: {', '.join(sync.conflicts)}"))
        if is_shell:
            say(_how_it_goes_on(await client.get(job)))
        return code

    with showing_remote_warnings(_tell):
        code = with_client(work)
    if command is None:
        print_data([job], "name")
    return code


async def _await_box(
    client: AsyncClient, job: GpuJob, folder: str | None, stack: AsyncExitStack
) -> Sync:
    """Show why the box waits and what its `setup` prints, until it is ready."""

    async def show() -> None:
        status = job.status
        if is_up := current_phase(job) is Phase.RUNNING:
            await asyncio.sleep(_QUIET_SECONDS)  # It is probably ready, and its log is old.
        # Of a box that is not up, show only lines since the last change of state. What an earlier
        # attempt printed is older than its end, by the cluster's clock.
        stopped = (
            [c.last_transition_time for c in status.conditions] if status and not is_up else []
        )
        await attach(client, [job], printer, since=max(filter(None, stopped), default=None))

    printer = LogPrinter([job], prefix=job.spec.total_replicas > 1, following=True)
    showing = asyncio.create_task(show())
    try:
        return await stack.enter_async_context(client.sync(job, folder))
    except JobError:
        with suppress(JobError):
            if is_over(await client.get(job)):  # The log and the news say why.
                await asyncio.wait([showing], timeout=_LAST_LINES_SECONDS)
                if showing.done():
                    raise click.exceptions.Exit(1) from None
        raise
    finally:
        showing.cancel()
        await asyncio.gather(showing, return_exceptions=True)


async def _run(
    client: AsyncClient, job: GpuJob, command: Sequence[str], keys: exec_io.SharedStdin
) -> int:
    has_tty = sys.stdin.isatty() and sys.stdout.isatty()
    term, size = (os.environ.get("TERM", ""), os.get_terminal_size()) if has_tty else ("", None)
    with exec_io.raw_keyboard() if has_tty else nullcontext():
        result = await client.exec(
            job,
            shell_command(command, term=term, size=size),
            stdin=keys.read(),
            tty=exec_io.window_sizes() if has_tty else None,
            on_output=lambda _, stream, data: exec_io.write(stream, data),
        )
    return result.exit_code or 0


def _tell(news: str) -> None:
    """Print news of the folder, on lines of its own even while the terminal is raw."""
    text = f"{click.style('gpujob:', fg='yellow')} {news}"
    say(f"\n{text}".replace("\n", "\r\n") + "\r" if sys.stderr.isatty() else text)


def _say_what_is_sent(job: GpuJob, sync: Sync, *, is_shell: bool) -> None:
    if job.spec.code and not sync.folder:
        warn(f"no files are sent, since {job.name} has another folder's; name it with --code")
    elif is_shell:
        sent = f" What you save in {sync.folder} arrives there." if sync.folder else ""
        say(printable(f"{job.name} is ready.{sent}"))


def _how_it_goes_on(job: GpuJob) -> str:
    flags = [f"--{flag}={value}" for flag, value in cluster_flags().items() if value]
    where = shlex.join([job.name, *flags])
    if is_over(job) or job.suspended:
        return printable(f"{job.name} is {state(job)}\n  Start it again: gpujob dev --name {where}")
    timeout = job.spec.idle_timeout or "0s"
    until = f", and suspends once it has been idle for {timeout}" if parse_length(timeout) else ""
    return (
        f"{job.name} is still there{until}.\n"
        f"  Rejoin:  gpujob dev --name {where}\n"
        f"  Suspend: gpujob suspend {where}"
    )
