"""`gpujob restart`: a new attempt, with the same code or with new code."""

from typing import Any

import click

from gpujob.cli.for_each import acts_on_jobs, for_each
from gpujob.cli.parsing.options import BeforeACommand


class _Restart(BeforeACommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take the words after `--` for the command. Click would take them for more jobs."""
        end = args.index("--") if "--" in args[1:] else len(args)
        rest = super().parse_args(ctx, args[: end + 1])
        ctx.params["command"] = tuple(args[end + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=_Restart)
@click.option(
    "--code",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Send this folder in place of the job's code.",
)
@click.option(
    "--rerun-setup", is_flag=True, help="Run the job's setup again, as for a new requirement."
)
@acts_on_jobs
def restart(command: tuple[str, ...], code: str | None, rerun_setup: bool, **choice: Any) -> None:
    """Restart all ranks of jobs, with new code if you give some.

    It spends no retry, and the outputs stay. A job that restarts in place keeps its pods, and with
    them its GPUs, its setup and its admission. A command after -- replaces the job's.

    \b
      gpujob restart train --code .
      gpujob restart train --code . -- torchrun train.py --lr 1e-4
    """
    if command and len(choice["names"]) != 1:
        raise click.UsageError("A new command needs the name of one job.")
    for_each(
        lambda client, job: client.restart(job, command, code=code, rerun_setup=rerun_setup),
        "restarted",
        **choice,
    )
