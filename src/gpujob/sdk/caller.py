"""Warnings that point at the user's own line."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class _Line(NamedTuple):
    file: str
    number: int
    variables: dict[str, Any]


_waiting_line = ContextVar[_Line | None]("waiting_line", default=None)


def warn(text: object) -> None:
    file, number, variables = _waiting_line.get() or _users_line()
    module, seen = variables.get("__name__", file), variables.setdefault("__warningregistry__", {})
    warnings.warn_explicit(str(text), UserWarning, file, number, module, seen)


@contextmanager
def on_behalf_of_the_caller() -> Iterator[None]:
    """For work handed to another thread, whose own stack holds nothing of the user's."""
    token = _waiting_line.set(_users_line())
    try:
        yield
    finally:
        _waiting_line.reset(token)


def _users_line() -> _Line:
    for frame, number in traceback.walk_stack(sys._getframe()):
        line = _Line(frame.f_code.co_filename, number, frame.f_globals)
        if frame.f_globals.get("__name__", "").split(".")[0] not in ("gpujob", "contextlib"):
            break
    return line
