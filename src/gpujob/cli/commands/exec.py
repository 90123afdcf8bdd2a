"""`gpujob exec`: a command or a shell inside a running job."""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from gpujob.cli.parsing.options import BeforeACommand
from gpujob.cli.parsing.rank_options import container_option, rank_options
from gpujob.cli.printing.terminal import say, warn
from gpujob.cli.session import job_argument, with_client

if TYPE_CHECKING:
    from gpujob import AsyncClient


@click.command("exec", cls=BeforeACommand)
@job_argument
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--all", "everywhere", is_flag=True, help="Run on every rank, and prefix each line.")
@click.option("-i", "--stdin", is_flag=True, help="Pass standard input to the command.")
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal. A shell wants -it.")
@container_option
@rank_options
def exec_(
    name: str,
    command: tuple[str, ...],
    everywhere: bool,
    stdin: bool,
    tty: bool,
    rank: int | None,
    **where: Any,
) -> None:
    """Run a command in a running job, and exit as it does."""
    if everywhere and rank is not None:
        raise click.UsageError("Give --rank or --all, not both.")
    if everywhere and (stdin or tty):
        raise click.UsageError("-i and -t are for one rank, not for --all.")
    if tty and stdin and not sys.stdin.isatty():
        warn("standard input is not a terminal, so the command gets none")
        tty = False

    from gpujob.cli import exec_io

    async def on_one(client: "AsyncClient") -> int:
        with exec_io.raw_keyboard() if stdin and tty else nullcontext():
            result = await client.exec(
                name,
                command,
                rank=rank,
                stdin=exec_io.read_stdin() if stdin else None,
                tty=exec_io.window_sizes() if tty else None,
                on_output=lambda _, stream, data: exec_io.write(stream, data),
                **where,
            )
        return result.exit_code or 0

    async def on_all(client: "AsyncClient") -> int:
        from gpujob.sdk import printable

        job = await client.get(name)
        printer = exec_io.PrefixPrinter(job)
        try:
            results = await client.exec_all(job, command, on_output=printer.print, **where)
        finally:
            printer.flush()
        failed = [result for result in results if result.exit_code != 0]
        for result in failed:
            why = printable(str(result.error or f"exit code {result.exit_code}"))
            say(f"{printer.label(result.rank)} {why}")
        return (failed[0].exit_code or 1) if failed else 0

    sys.exit(with_client(on_all if everywhere else on_one))
