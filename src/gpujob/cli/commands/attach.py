"""`gpujob attach`: the prompt of a rank at a breakpoint, or the terminal of a job's command."""

import sys
from typing import TYPE_CHECKING

import click

from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import connection_options
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import job_argument, with_client

if TYPE_CHECKING:
    from gpujob import AsyncClient


@click.command()
@job_argument
@click.option(
    "--rank",
    type=click.IntRange(min=0),
    metavar="N",
    help="The rank, as the log names it. By default the lowest that waits.",
)
@click.option(
    "--task",
    metavar="NAME",
    shell_complete=completion.tasks,
    help="The task, in a job where several have that rank.",
)
@click.option(
    "--all",
    "everywhere",
    is_flag=True,
    help="Give the commands on standard input to every rank that waits.",
)
@connection_options
def attach(name: str, rank: int | None, task: str | None, everywhere: bool) -> None:
    """Debug a rank that waits at breakpoint(), or return to `run -it`.

    At pdb's prompt, `quit` and Ctrl-D leave the rank waiting. Ctrl-] leaves any terminal.

    \b
      gpujob attach train --rank 3
      echo 'p loss' | gpujob attach train --all
    """
    if everywhere and rank is not None:
        raise click.UsageError("Give --rank or --all, not both.")
    if everywhere and sys.stdin.isatty():
        raise click.UsageError(
            f"--all reads commands from a pipe: `echo continue | gpujob attach {name} --all`"
        )

    from gpujob.cli import attaching
    from gpujob.sdk import Job, format_indexes, printable

    async def to_one(client: "AsyncClient") -> int:
        job = await client.get(name)
        found = await client.breakpoints(job)
        wanted = (each for each in found if rank in (None, each.rank) and task in (None, each.task))
        stop = next(wanted, None)
        if Job(job).takes_input and (not stop or stop.on_terminal):
            where = (stop.rank, stop.task) if stop else (rank, task)
            return await attaching.Terminal(client, job, *where).follow(is_new=False) or 0
        if stop and (others := {each.rank for each in found if each.until} - {stop.rank}):
            say(
                f"Also at a breakpoint: rank {format_indexes(others)}. To let those go on: "
                f"echo continue | gpujob attach {name} --all"
            )
        return await attaching.debug(client, job, stop or rank, task)

    async def to_all(client: "AsyncClient") -> int:
        sessions = await client.attach_all(name, task=task, stdin=commands)
        for stop, result in sessions:
            text = (result.stdout + result.stderr).decode(errors="replace")
            for line in *text.splitlines(), str(result.error or ""):
                if line := line.replace("(Pdb) ", "").rstrip():
                    click.echo(f"[rank {stop.rank}] {printable(line)}")
        return int(any(result.exit_code != 0 for _, result in sessions))

    commands = sys.stdin.buffer.read() if everywhere else b""
    sys.exit(with_client(to_all if everywhere else to_one))
