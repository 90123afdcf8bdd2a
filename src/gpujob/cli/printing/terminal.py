"""Prints messages and warnings on standard error, in colour where that is wanted."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TextIO

import click

PHASE_COLOURS = {
    "Running": "cyan",
    "Succeeded": "green",
    "Failed": "red",
    "Terminated": "red",
}
"""The colour of each phase. Any that is not listed is a kind of waiting, and yellow."""


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(text: str) -> None:
    """Tell the user, on standard error: standard output is for what a script would read."""
    click.echo(text, err=True, color=has_colour(sys.stderr))


def warn(text: object) -> None:
    say(f"{click.style('Warning:', fg='yellow')} {text}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each of the SDK's warnings once, whatever filters the user's environment sets."""
    warn_once = cache(warn)
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        yield
