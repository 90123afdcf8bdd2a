"""`gpujob completion`."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete in a shell.

    \b
      eval "$(gpujob completion bash)"
    """
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "gpujob", "_GPUJOB_COMPLETE", f"{shell}_source")
