"""The flags that choose a pod and container, for `exec`, `port-forward` and `cp`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from gpujob.cli.parsing import completion
from gpujob.cli.parsing.options import Command, ShortOption, connection_options
from gpujob.cli.printing.terminal import warn

container_option = click.option(
    "-c",
    "--container",
    cls=ShortOption,
    metavar="NAME",
    help="The container. By default the pod's first.",
)


def rank_options(command: Command) -> Command:
    """Adds `rank` and `task`, and the flags that choose a cluster."""
    command = connection_options(command)
    command = click.option(
        "--task",
        metavar="NAME",
        shell_complete=completion.tasks,
        help="The task, in a job where several have that rank.",
    )(command)
    return click.option(
        "--rank",
        type=click.IntRange(min=0),
        metavar="N",
        help="The pod: by RANK if a plugin sets it, or else by index. By default 0.",
    )(command)


@contextmanager
def showing_remote_warnings(show: Callable[[str], None] = warn) -> Iterator[None]:
    """Print what the SDK logs of a failed connection or a skipped file."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    logger, handler = logging.getLogger("gpujob.sdk.remote"), Handler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
