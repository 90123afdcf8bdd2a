"""`gpujob rerun`: `run`, with a stored job to start from."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from gpujob.cli.commands import run
from gpujob.cli.parsing.job_flags import WithFlagSections
from gpujob.cli.parsing.options import BeforeACommand
from gpujob.cli.session import job_argument, with_client

# The flags of `run` that `rerun` lacks. They choose another job, or a cluster that does not have
# this one.
_ONLY_OF_RUN: dict[str, Any] = {
    "files": (),
    "local": False,
    "nodes": None,
    "gpus_per_node": None,
}


class _Rerun(BeforeACommand, WithFlagSections):
    pass


@click.command(cls=_Rerun, sections=run.SECTIONS)
@partial(job_argument, parameter="old")
@click.option(
    "--unset",
    metavar="FLAG[=KEY]",
    multiple=True,
    help="Do not inherit this flag or field of the spec, such as queue, or one entry of it, "
    "such as env=DEBUG. May repeat.",
)
@click.option("--resume", is_flag=True, help="Begin with a copy of the old job's outputs.")
def rerun(old: str, **flags: Any) -> None:
    """Run a job again as a new one, with changes.

    It has the old job's spec, code and secrets. A command after -- and most flags replace their
    parts, and flags such as --env and --volume add to them. pyproject.toml is not read. With
    --replace and no --name, it replaces the old job. It starts with no outputs, and so from no
    checkpoint, unless with --resume.

    \b
      gpujob rerun train --name longer -- torchrun train.py --epochs 9
      gpujob rerun train --code . --unset after
    """
    like = with_client(lambda client: client.get(old))
    if flags["replace"] and flags["name"] is None and not flags["sweep"]:
        flags["name"] = like.name
        click.get_current_context().set_parameter_source("name", ParameterSource.COMMANDLINE)
    assert run.run.callback
    run.run.callback(like=like, **flags, **_ONLY_OF_RUN)


rerun.params += [p for p in run.run.params if p.name not in (*_ONLY_OF_RUN, "no_settings")]
