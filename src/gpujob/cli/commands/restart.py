"""`gpujob restart`: a new attempt, with the same code or with new code."""

import sys
from typing import Any

import click

import gpujob
from gpujob.cli.for_each import acts_on_jobs, for_each
from gpujob.cli.parsing.options import BeforeACommand
from gpujob.cli.printing.terminal import showing_warnings
from gpujob.cli.session import with_client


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
    type=click.Path(file_okay=False),
    help="Send this folder in place of the job's code.",
)
@click.option(
    "--rerun-setup", is_flag=True, help="Run the job's setup again, as for a new requirement."
)
@click.option("--follow", is_flag=True, help="Then follow the new attempt's logs, as `run` does.")
@acts_on_jobs
def restart(
    command: tuple[str, ...], code: str | None, rerun_setup: bool, follow: bool, **choice: Any
) -> None:
    """Restart all ranks of jobs, with new code if you give some.

    It spends no retry, and the outputs stay. A job that restarts in place keeps its pods, and with
    them its GPUs, its setup and its admission. A command after -- replaces the job's.

    \b
      gpujob restart train --code . --follow
      gpujob restart train --code . -- torchrun train.py --lr 1e-4
    """
    is_one = len(choice["names"]) == 1
    if any(name.endswith((".py", ".sh")) for name in choice["names"]):
        raise click.UsageError("Put -- between the job and its new command.")
    if command and not is_one:
        raise click.UsageError("A new command needs the name of one job.")

    async def act(client: "gpujob.AsyncClient", job: "str | gpujob.GpuJob") -> "gpujob.GpuJob":
        return await client.restart(job, command, code=code, rerun_setup=rerun_setup)

    async def act_and_follow(client: "gpujob.AsyncClient") -> int:
        from gpujob.cli.following.attach import follow_next_attempt

        return await follow_next_attempt(client, await act(client, choice["names"][0]))

    if not follow:
        for_each(act, "restarted", **choice)
    elif not is_one or any(value for name, value in choice.items() if name != "names"):
        raise click.UsageError("--follow needs the name of one job, and cannot go with -o.")
    with showing_warnings():
        sys.exit(with_client(act_and_follow))
