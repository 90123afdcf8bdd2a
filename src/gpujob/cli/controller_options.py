"""The flags that `controller` and `install` share."""

import click

_KINDS = ("gpujob", "volcano")
KINDS_HELP = "The kinds of job to serve, with commas between: gpujob, volcano."
GANG_HELP = "The scheduler whose groups place a job's pods together."


def parse_kinds(_ctx: click.Context, _: click.Parameter, value: str | None) -> list[str] | None:
    if value is None:
        return None
    kinds = list(dict.fromkeys(kind.strip() for kind in value.split(",")))
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_KINDS)}")
    return kinds
