"""`gpujob dev`: a job to work in, with a shell and the folder kept in step."""

import dataclasses
import sys
from typing import Any

import click
from click.core import ParameterSource

from gpujob.cli.commands import run
from gpujob.cli.parsing.job_flags import JobFlag
from gpujob.cli.parsing.options import connection_options, no_settings_option
from gpujob.cli.parsing.project_settings import WithProjectSettings
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import showing_warnings
from gpujob.cli.session import with_client
from gpujob.sdk import job_options

_HELP = {
    "name": "By default your login and the folder's name.",
    "code": "Send this folder, and keep it in step.",
    "setup": "Shell text to run in the folder whenever the box starts.",
    "idle_timeout": "Suspend it after this long with no session or work.  [default: 2h]",
}


class _Dev(WithProjectSettings):
    """Reads the project's settings, less those that are meant for its runs alone."""

    def settings_left_out(self) -> list[click.Parameter]:
        ours = {parameter.name for parameter in self.params}
        ours -= {"name", "replace", "detach", "dry_run"}
        return [parameter for parameter in run.run.params if parameter.name not in ours]


@click.command(
    cls=_Dev,
    sections=run.SECTIONS,
    params=[
        JobFlag(dataclasses.replace(option, help=_HELP.get(option.name, option.help)))
        for option in job_options()
        if option.goes_with_dev
    ],
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("-d", "--detach", is_flag=True, help="Return once the box is ready, with no shell.")
@click.option(
    "--replace", is_flag=True, help="Start the box anew with these flags. It keeps its folder."
)
@click.option("--dry-run", is_flag=True, help="Print the job, and change nothing.")
@no_settings_option
@connection_options
def dev(command: tuple[str, ...], detach: bool, replace: bool, dry_run: bool, **flags: Any) -> None:
    """Open a shell in a job to work in, with your folder kept in step.

    It starts the box, rejoins it or wakes it. The box is named after you and the folder, and
    suspends after two idle hours. A file that was changed in it is never overwritten or deleted.
    A command runs in place of the shell.

    \b
      gpujob dev --code . --image example/torch:2 --gpus 1
      gpujob dev -- pytest -x
    """
    if command and detach:
        raise click.UsageError("Give a command or --detach, not both.")
    source = click.get_current_context().get_parameter_source
    typed = {k: v for k, v in flags.items() if source(k) is ParameterSource.COMMANDLINE}
    with showing_warnings():
        job = with_client(lambda client: client.dev(replace=replace, dry_run=dry_run, **typed))
        if dry_run:
            print_data([job], "yaml")
            return

        from gpujob.cli.dev_session import work_in

        sys.exit(work_in(job, typed.get("code"), None if detach else command))
