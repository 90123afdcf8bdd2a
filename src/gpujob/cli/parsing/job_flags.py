"""Makes a flag of each option that `gpujob.job` declares."""

import shlex
from collections import defaultdict
from typing import Any

import click

from gpujob.cli.parsing import completion
from gpujob.sdk import JobOption

_MOST = 2**31 - 1  # Kubernetes' integers have 32 bits.


class JobFlag(click.Option):
    """Its value goes to `gpujob.job`, as the argument of its `name`."""

    def __init__(self, option: JobOption) -> None:
        self.option = option
        flag = f"--{option.flag}"
        settings: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeats}
        match option.form:
            case "switch":
                flag, settings = f"{flag}/--no-{option.flag}", {}
            case "integer":
                settings["type"] = click.IntRange(option.least, _MOST)
            case "pairs":
                settings["callback"] = _parse_pairs
            case "named lists":
                settings["callback"] = _parse_named_lists
        if source := "files" if option.is_path else option.completes:
            settings["shell_complete"] = getattr(completion, source)
        text = f"{option.help} May repeat." if option.repeats else option.help
        super().__init__([flag, option.name], help=text, **settings)

    def get_help_extra(self, ctx: click.Context) -> Any:
        return {}  # The range of an integer would only crowd the help.


def _parse_pairs(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if malformed := [value for value in values if value.find("=") < 1]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def _parse_named_lists(
    _ctx: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]]:
    """Each value is `NAME` or `NAME=WORDS`, whose words are split as a shell would."""
    lists: dict[str, list[str]] = defaultdict(list)
    for value in values:
        name, _, words = value.partition("=")
        try:
            lists[name] += shlex.split(words)
        except ValueError as error:
            raise click.BadParameter(f"{value}: {error}") from error
    return dict(lists)
