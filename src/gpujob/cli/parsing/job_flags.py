"""Makes a flag of each option that `gpujob.job` declares, and sorts them under headings."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import click

from gpujob.cli.parsing import completion
from gpujob.sdk import JobOption

_MOST = 2**31 - 1  # Kubernetes' integers have 32 bits.

# The flags that a first job needs. They lead the help, ahead of the headings that they belong to.
_COMMON = "name image code setup replicas gpus plugin env detach local"
_REST = "Other options"


class JobFlag(click.Option):
    """The flag for one option of `gpujob.job`, which gets its value under the option's name."""

    def __init__(self, option: JobOption) -> None:
        self.option = option
        flag = f"--{option.flag}"
        settings: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeats}
        match option.form:
            case "switch" if option.flag.startswith("no-"):
                settings = {"is_flag": True}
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
        short = [f"-{option.short}"] if option.short else []
        super().__init__([*short, flag, option.name], help=text, **settings)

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
    """Read values of the form `NAME` or `NAME=WORDS`. The words are split as a shell would."""
    lists: dict[str, list[str]] = defaultdict(list)
    for value in values:
        name, _, words = value.partition("=")
        try:
            lists[name] += shlex.split(words)
        except ValueError as error:
            raise click.BadParameter(f"{value}: {error}") from error
    return dict(lists)


class WithFlagSections(click.Command):
    """`sections` lists each heading's long flags, with spaces between. A `JobFlag` has its own."""

    def __init__(self, *args: Any, sections: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {
            max(parameter.opts, key=len).removeprefix("--"): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        options = [flag.option for flag in self.params if isinstance(flag, JobFlag)]
        sections = {"Most used": [rows.pop(flag) for flag in _COMMON.split() if flag in rows]}
        for title in dict.fromkeys([*(option.section for option in options), *self._sections]):
            flags = self._sections.get(title, "").split()
            flags += [option.flag for option in options if option.section == title]
            sections[title] = [rows.pop(flag) for flag in flags if flag in rows]
        for title, chosen in (*sections.items(), (_REST, list(rows.values()))):
            if chosen:
                with formatter.section(title):
                    # Padded, so that the columns of all sections line up.
                    formatter.write_dl([(f"{flag:26}", text) for flag, text in chosen], col_max=26)
