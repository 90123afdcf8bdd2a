"""Printing that the commands which show reports share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

import gpujob
from gpujob.cli.parsing.options import (
    given,
)

if TYPE_CHECKING:
    from rich.text import Text


def none_found(client: "gpujob.AsyncClient", all_namespaces: bool) -> None:
    where = "any namespace" if all_namespaces else f"the namespace {client.namespace}"
    click.echo(f"No jobs found in {where}.", err=True)


def show_screen(screen: "Callable[[int | None], Iterable[Text]]") -> None:
    from gpujob.cli.screens.layout import show, terminal, width_of

    console = terminal()
    show(console, screen(width_of(console)))


def flags_for_advice() -> str:
    """The flags that keep a suggested command on the cluster that this one uses."""
    import shlex

    flags = {flag: given(flag) for flag in ("kubeconfig", "context")}
    return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in flags.items() if value)
