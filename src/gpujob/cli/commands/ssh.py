"""`gpujob ssh`: stock ssh into a rank, and the block of its config that leads there."""

import os
import sys
from typing import Any

import click

from gpujob.cli.parsing.options import BeforeACommand
from gpujob.cli.parsing.rank_options import rank_options, showing_remote_warnings
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import job_argument, with_client


@click.command(cls=BeforeACommand)
@job_argument
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal. A shell has one.")
@click.option("--config", is_flag=True, help="Print a block for ~/.ssh/config, named as the job.")
@click.option("--save", is_flag=True, help="With --config: add the block to ~/.ssh/config.")
@click.option("--stdio", is_flag=True, help="Be the ProxyCommand that the block names.")
@rank_options
def ssh(
    name: str,
    command: tuple[str, ...],
    tty: bool,
    config: bool,
    save: bool,
    stdio: bool,
    **where: Any,
) -> None:
    """Reach a rank with stock ssh, scp, rsync or an editor.

    It goes through the API server, and the image needs no sshd, root or key. A command of one word
    is shell text, and several words arrive as you typed them.

    \b
      gpujob ssh train --rank 1 -- 'nvidia-smi | head'
      gpujob ssh train --config --save && rsync -a train:logs .
    """
    if save and not config:
        raise click.UsageError("--save needs --config.")
    if config + stdio + bool(command or tty) > 1:
        raise click.UsageError("Give only one of --config, --stdio and a command.")
    if stdio:
        with showing_remote_warnings():
            with_client(lambda client: client.ssh_stdio(name, **where))
    elif not config:
        sys.exit(with_client(lambda client: client.ssh(name, command, tty=tty, **where)))
    else:
        block = with_client(lambda client: client.ssh_config(name, save=save, **where))
        if save:
            say(f"Saved ~/.ssh/gpujob/{name}.conf, which ~/.ssh/config includes. Try: ssh {name}")
        else:  # After `>>`, the empty line ends a last line that lacks its own end.
            click.echo(os.fsencode(block if sys.stdout.isatty() else f"\n{block}"), nl=False)
