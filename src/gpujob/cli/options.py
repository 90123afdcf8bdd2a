"""The flags that commands share with kubectl."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

GANG_BACK_ENDS = click.Choice(
    ["auto", "native", "volcano", "coscheduling", "yunikorn", "kai", "none"]
)


def _remember(ctx: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta[f"gpujob.{parameter.name}"] = value


def given(flag: str) -> str | None:
    """The value of `kubeconfig`, `context` or `namespace`, from before or after the subcommand."""
    value: str | None = click.get_current_context().meta.get(f"gpujob.{flag}")
    return value


def _global_option(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, help=help, expose_value=False, callback=_remember)


def namespace_option(command: Command) -> Command:
    """Adds `-n`. Read it with `given("namespace")`."""
    return _global_option("-n", "--namespace", help="The namespace to use.")(command)


def connection_options(command: Command) -> Command:
    command = namespace_option(command)
    command = _global_option("--context", help="The kubeconfig context to use.")(command)
    return _global_option("--kubeconfig", help="The kubeconfig file to use.")(command)


def files_option(*, required: bool = True) -> Callable[[Command], Command]:
    return click.option(
        "-f",
        "--filename",
        "files",
        metavar="FILE",
        multiple=True,
        required=required,
        help="A file or folder of GpuJobs or Volcano Jobs, or - for standard input. May repeat.",
    )


def output_option(default: str | None = None) -> Callable[[Command], Command]:
    formats = click.Choice(["json", "yaml", "name"])
    return click.option("-o", "--output", type=formats, default=default, help="The output format.")


all_namespaces_option = click.option(
    "-A", "--all-namespaces", is_flag=True, help="Look in every namespace."
)
selector_option = click.option("-l", "--selector", help="A label selector, such as team=vision.")
