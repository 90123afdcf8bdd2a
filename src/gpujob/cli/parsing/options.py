"""The flags that commands share with kubectl, and how they are parsed."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import click

from gpujob.cli.parsing import completion

Command = TypeVar("Command", bound=Callable[..., Any])


class ShortOption(click.Option):
    """Takes `-o=json` as kubectl does. To click, the value would begin with the equals sign."""

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if isinstance(value, str):
            value = value.removeprefix("=")
        elif isinstance(value, list | tuple):
            value = [item.removeprefix("=") for item in value]
        return super().type_cast_value(ctx, value)


class Seconds(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from gpujob.sdk import parse_length

        try:
            return parse_length(value).total_seconds()
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Registered(click.Choice[str]):
    """The names in one of `gpujob.sdk`'s lists, which is imported only to check or show them."""

    case_sensitive = True

    def __init__(self, registry: str) -> None:
        self._registry = registry

    @property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        from gpujob import sdk

        return tuple(getattr(sdk, self._registry))


class _SeveralRegistered(Registered):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        one = super().convert
        return list(dict.fromkeys(one(word.strip(), param, ctx) for word in value.split(",")))


def _remember(ctx: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta[f"gpujob.{parameter.name}"] = value


def given(flag: str) -> str | None:
    """The value of `kubeconfig`, `context` or `namespace`, from before or after the subcommand."""
    value: str | None = click.get_current_context().meta.get(f"gpujob.{flag}")
    return value


def cluster_flags() -> dict[str, str | None]:
    """The values of `--kubeconfig`, `--context` and `-n`, as the SDK's keywords."""
    return {flag: given(flag) for flag in ("kubeconfig", "context", "namespace")}


def _global_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, expose_value=False, callback=_remember, **settings)


def namespace_option(command: Command) -> Command:
    """Adds `-n`. Read it with `given("namespace")`."""
    return _global_option("-n", "--namespace", cls=ShortOption, help="The namespace to use.")(
        command
    )


def connection_options(command: Command) -> Command:
    command = namespace_option(command)
    command = _global_option(
        "--context", shell_complete=completion.contexts, help="The kubeconfig context to use."
    )(command)
    return _global_option(
        "--kubeconfig", shell_complete=completion.files, help="The kubeconfig file to use."
    )(command)


def files_option(*, required: bool = True) -> Callable[[Command], Command]:
    return click.option(
        "-f",
        "--filename",
        "files",
        cls=ShortOption,
        shell_complete=completion.files,
        metavar="FILE",
        multiple=True,
        required=required,
        help="A file or folder of jobs, or - for standard input. May repeat.",
    )


def output_option(
    default: str | None = None, formats: Sequence[str] = ("json", "yaml", "name")
) -> Callable[[Command], Command]:
    choice = click.Choice(formats)
    return click.option(
        "-o", "--output", cls=ShortOption, type=choice, default=default, help="The output format."
    )


def serving_options(kinds: str | None, gang: str | None) -> Callable[[Command], Command]:
    """The flags that `controller` and `install` share, with these defaults."""
    return combined(
        click.option(
            "--kinds",
            type=_SeveralRegistered("KINDS"),
            default=kinds,
            help="The kinds of job to serve, with commas between.",
        ),
        click.option(
            "--gang",
            type=Registered("GANGS"),
            default=gang,
            help="The scheduler whose groups place a job's pods together.",
        ),
        click.option(
            "--gpu-resource",
            "gpu_resources",
            metavar="NAME",
            multiple=True,
            help="Count this resource as GPUs, besides the well-known ones. May repeat.",
        ),
    )


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


all_namespaces_option = click.option(
    "-A", "--all-namespaces", is_flag=True, help="Look in every namespace."
)
selector_option = click.option(
    "-l", "--selector", cls=ShortOption, help="A label selector, such as team=vision."
)


class BeforeACommand(click.Command):
    """A command that takes a user's command after `--`. Its error for an unknown flag says so."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_dashes = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if has_dashes:
                raise
            advice = "If it is a flag of your command, put -- before the command."
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


no_settings_option = click.option(
    "--no-settings",
    is_flag=True,
    expose_value=False,
    help="Do not read [tool.gpujob] in pyproject.toml.",
)
