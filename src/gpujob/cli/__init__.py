"""The `gpujob` command. A subcommand's module is imported only when it is asked for."""

import atexit
import errno
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

import gpujob
from gpujob.cli import signals
from gpujob.cli.parsing.command_list import SECTIONS, meant
from gpujob.cli.parsing.options import connection_options

_ACTIONS = ["suspend", "resume", "terminate", "complete"]
_MODULES = {
    name: "actions" if name in _ACTIONS else name.replace("-", "_")
    for names in SECTIONS.values()
    for name in names
}

# Errors whose message says all that a user needs. Naming them here imports nothing.
_EXPECTED_ERRORS = ("JobError", "KubeError", "InvalidJob", "FileError", "LocalClusterError")
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE)
_INTERRUPTED = 130  # As a shell reports SIGINT.


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Collecting garbage would take a seventh of the imports' time, and as much at the exit.
        # The controller, which starts here too, would scan its large caches again and again.
        gc.set_threshold(max(20_000, gc.get_threshold()[0]))
        atexit.register(gc.freeze)
        try:
            try:
                with signals.handled_as_ctrl_c():
                    return super().main(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:
                raise
            # Python would try once more to write what is buffered, as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                sys.exit(1)
            sys.exit(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"gpujob.cli.commands.{_MODULES[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_unknown = args[0] not in _MODULES and not ctx.resilient_parsing
        if is_unknown and (nearest := meant(args[0], _MODULES)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:12}", summary) for name, summary in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            if sys.stderr.isatty():  # Or the shell's prompt follows the ^C, on the same line.
                click.echo(err=True)
            ctx.exit(_INTERRUPTED)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if any(isinstance(error, getattr(gpujob, name)) for name in _EXPECTED_ERRORS):
                from gpujob.cli.local_cluster import hint_for

                raise click.ClickException(f"{error}{hint_for(error)}") from error
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpujob")
@connection_options
def main() -> None:
    """Run GPU and distributed training jobs, on Kubernetes or on this machine.

    \b
      gpujob run --local -- python train.py    Try a script on this machine.
      gpujob why JOB                           Ask why a job waits or failed.
      gpujob COMMAND --help                    See a command's flags.
    """
