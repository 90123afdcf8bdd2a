"""Gives `run` the flags in `[tool.gpujob]`, as if they stood first on its command line.

So a flag that is typed wins, one that may repeat adds up, and every flag of `run` can be set.
"""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import click

import gpujob
from gpujob.cli.parsing.job_flags import JobFlag, WithFlagSections
from gpujob.cli.parsing.options import given
from gpujob.cli.parsing.sweep_values import quoted
from gpujob.cli.printing.terminal import say

_PATHS = ("files", "kubeconfig")
_WHERE = ("kubeconfig", "context")
_OF_LOCAL = ("nodes", "gpus_per_node")
# The flags that are not about the job itself, and so also apply when `-f` describes the job.
_OF_THE_RUN = (*_WHERE, *_OF_LOCAL, "namespace", "local", "detach", "output", "fold", "no_prefix")
# A project's default for these is meant for the runs that have one of the other flags.
_NEEDS = {
    "max_parallel": {"sweep"},
    "output": {"detach", "dry_run"},
    "replace": {"name", "files"},
}
_REPLACED_BY = {"files": "command", "outputs": "no_outputs", "no_outputs": "outputs"}


class WithProjectSettings(WithFlagSections):
    def settings_left_out(self) -> list[click.Parameter]:
        """The flags of `run` whose settings this command does not use."""
        return []

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        parsed, _, _ = self.make_parser(ctx).parse_args(list(args))
        options = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        typed = {option.name for option in options if option.name in parsed}
        if isinstance(command := parsed.get("command"), tuple) and command:
            typed.add("command")
        typed |= {flag for flag in (*_WHERE, "namespace") if given(flag)}
        is_help = any("--help" in option.opts and option.name in typed for option in options)
        if not (is_help or "no_settings" in typed) and (settings := gpujob.project_settings()):
            unused = [p for p in self.settings_left_out() if isinstance(p, click.Option)]
            args = [*_flags(ctx, options, unused, settings, typed), *args]
        return super().parse_args(ctx, args)


def _flags(
    ctx: click.Context,
    options: list[click.Option],
    unused: list[click.Option],
    settings: "gpujob.Settings",
    typed: Collection[str | None],
) -> Iterator[str]:
    """The words for the settings that apply to this run. The others are checked all the same."""
    by_key = {f[2:]: o for o in (*options, *unused) for f in o.opts if f.startswith("--")}
    words = {}
    for key, value in settings.values.items():
        if key == "command":
            raise settings.mistake(key, "type the command after --, or name a job's `filename`")
        if not (option := by_key.get(flag := key.replace("_", "-"))):
            raise settings.unknown(key, list(by_key))
        try:
            words[option, flag] = _words(ctx, option, value, settings.file.parent)
        except click.BadParameter as error:
            raise settings.mistake(key, error.message) from None
    if left_out := [flag for option, flag in words if option in unused]:
        say(f"Not for {ctx.info_name}, in {os.path.relpath(settings.file)}: {', '.join(left_out)}")
    words = {key: values for key, values in words.items() if key[0] not in unused}
    written = {option.name for (option, _), values in words.items() if values}
    fitting = {o.name for o, _ in words if o.name in written and _applies(o, typed, written)}
    fitting -= {name for name, needs in _NEEDS.items() if needs.isdisjoint({*typed, *fitting})}
    used = [(o, flag) for o, flag in words if words[o, flag] and o.name in fitting]
    if used:
        say(f"From {os.path.relpath(settings.file)}: {', '.join(flag for _, flag in used)}")
    for option, flag in used:
        yield from (f"--{flag}" if option.is_flag else f"--{flag}={w}" for w in words[option, flag])


def _applies(
    option: click.Option, typed: Collection[str | None], written: Collection[str | None]
) -> bool:
    """Whether to use a setting: not if a typed flag replaces it, or cannot go with it."""
    name = option.name
    names_cluster = any(flag in typed for flag in _WHERE)
    is_local = "local" in typed or ("local" in written and not names_cluster)
    if name in typed and not option.multiple:
        return False
    if "files" in typed and name not in _OF_THE_RUN:
        return False
    if name in _REPLACED_BY and _REPLACED_BY[name] in typed:
        return False
    if name in ("local", *_OF_LOCAL):
        return is_local
    if name in (*_WHERE, "detach", "output"):
        return "local" not in typed
    return True


def _words(ctx: click.Context, option: click.Option, value: object, folder: Path) -> list[str]:
    """Turn a setting into the values of its flag, and check them as on the command line."""
    declared = option.option if isinstance(option, JobFlag) else None
    if option.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter("must be true or false")
        return [""] * value
    if option.multiple and isinstance(value, dict):
        words = [_pair(option, key, item) for key, item in value.items()]
    elif declared and declared.has_lines and isinstance(value, list):
        words = ["\n".join(map(_word, value))]
    elif declared and declared.repeats and not declared.rerun.adds and value == []:
        words = [""]  # No flag at all would mean the default.
    else:
        words = [*map(_word, value if option.multiple and isinstance(value, list) else [value])]
    if declared.is_path if declared else option.name in _PATHS:
        words = [str(folder / Path(word).expanduser()) for word in words]
    checked = option.type_cast_value(ctx, words if option.multiple else words[0])
    if option.callback and option.expose_value:
        option.callback(ctx, option, checked)
    return words


def _pair(option: click.Option, key: str, value: object) -> str:
    """Write an entry of a table as the flag takes it: `A=1`, or `data:/data` for a volume."""
    joint = next(iter(re.findall("[=:]", option.metavar or "")), "=")
    if not isinstance(value, list):
        return f"{key}{joint}{_word(value)}"
    if option.name == "sweep":
        items = (_json(item) if isinstance(item, list | dict) else _word(item) for item in value)
        return f"{key}={','.join(map(quoted, items))}"
    is_words = isinstance(option, JobFlag) and option.option.form == "named lists"
    return f"{key}{joint}{(shlex.join if is_words else ','.join)(map(_word, value))}"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _word(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise click.BadParameter(f"takes a string or a number, not a {type(value).__name__}")
    return str(value)
