"""Warnings that point at the user's own line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_NOT_THE_USERS = ("gpujob", "contextlib")


class _Line(NamedTuple):
    file: str
    number: int
    module: str
    warned: dict[Any, Any]
    """The module's registry of warnings. Holding all its globals could keep a client alive."""


_waiting_line = ContextVar[_Line | None]("waiting_line", default=None)
_collected = ContextVar[list[str] | None]("collected", default=None)


def warn(text: object) -> None:
    if (collected := _collected.get()) is not None:
        collected.append(str(text))
    else:
        warnings.warn_explicit(str(text), UserWarning, *(_waiting_line.get() or _users_line()))


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Inside the block, `AsyncClient`'s warnings go into the list. Other tasks' are left alone."""
    token = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)


@contextmanager
def on_behalf_of_the_caller() -> Iterator[None]:
    """Make warnings name the caller's line, even from work that is handed to another thread."""
    token = _waiting_line.set(_users_line())
    try:
        yield
    finally:
        _waiting_line.reset(token)


def _users_line() -> _Line:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    file, variables = frame.f_code.co_filename, frame.f_globals
    warned = variables.setdefault("__warningregistry__", {})
    return _Line(file, frame.f_lineno, variables.get("__name__", file), warned)
