"""Holds the public functions' arguments to their annotations.

What a Python program is likely to hold is converted: a path or a number for a word, NumPy's
numbers, a timedelta for seconds, any iterable for a list. Anything else is a `TypeError` that names
the argument, so the code behind `checked` can trust its types.
"""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

import msgspec

from gpujob.api.model import InvalidJob, Mistake
from gpujob.api.validation.document import suggestion

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_LISTS = (Sequence, Collection, Iterable, list)
_NAMES: dict[object, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    bytes: "bytes",
    NoneType: "None",
    Callable: "a function",
    os.PathLike: "a path",
    Any: "plain data",
    **dict.fromkeys((Mapping, dict), "a dict"),
    **dict.fromkeys(_LISTS, "a list"),
}


class _Mismatch(Exception):
    def __init__(self, where: str, value: object, hint: Any) -> None:
        super().__init__(f"{where} must be {_in_words(hint)}, not {reprlib.repr(value)}")
        self.where = where


class _WrongField(InvalidJob, TypeError):
    def __init__(self, text: str) -> None:
        super().__init__(Mistake((), text))


def checked_as_job(function: F) -> F:
    """`checked`, for a function whose callers catch `InvalidJob` for any mistake."""
    return checked(function, _WrongField)


def checked(function: F, refusal: Callable[[str], TypeError] = TypeError) -> F:
    """An annotation that is written as a string is not checked."""
    signature = inspect.signature(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = _bind(signature, args, kwargs)
        except (_Mismatch, TypeError) as error:
            name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
            raise refusal(f"{name}(): {error}") from None
        return function(*bound.args, **bound.kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper = awaited if inspect.iscoroutinefunction(function) else call
    return cast(F, functools.wraps(function)(wrapper))


def checked_methods(owner: C) -> C:
    """`checked`, for the constructor and every public method."""
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(owner, name, checked(member))
    return owner


def _bind(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    known = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for name in kwargs.keys() - known.keys():
            raise TypeError(f"there is no argument {name}{suggestion(name, known)}")
    bound = signature.bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        bound.arguments[name] = _argument(known[name], value)
    return bound


def _argument(parameter: inspect.Parameter, value: Any) -> Any:
    hint, name = parameter.annotation, parameter.name
    if hint is parameter.empty or isinstance(hint, str):
        return value
    if parameter.kind is parameter.VAR_KEYWORD:
        return {key: _convert(item, hint, key) for key, item in value.items()}
    if parameter.kind is parameter.VAR_POSITIONAL:  # `load(*paths)` and `load(paths)` are alike.
        items = value[0] if len(value) == 1 and _is_list(value[0]) else value
        return tuple(_convert(item, hint, name) for item in items)
    if (
        value is None
        and parameter.default is not parameter.empty
        and NoneType not in _options(hint)
    ):
        return parameter.default
    return _convert(value, hint, name)


def _convert(value: Any, hint: Any, where: str, *, is_item: bool = False) -> Any:
    options = _options(hint)
    if hint is object or any(_is_already(value, option) for option in options):
        return value
    for option in options:
        try:
            return _as(value, option, where, is_item)
        except _Mismatch as mismatch:
            if mismatch.where != where:  # The shape is right, and this says which item is not.
                raise
    raise _Mismatch(where, value, hint)


def _is_already(value: object, hint: Any) -> bool:
    """NumPy's subclasses of the built-in types are not, since JSON has no place for them."""
    if hint in (str, int, float):
        return type(value) is hint
    return hint is not Any and isinstance(hint, type) and isinstance(value, hint)


def _as(value: Any, hint: Any, where: str, is_item: bool) -> Any:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is Any:
        return _data(value, where)
    if kind in (Mapping, dict) and isinstance(value, Mapping):
        return {
            key: _convert(item, inner[1], f"{where}[{key!r}]", is_item=True)
            for key, item in value.items()
            if _convert(key, inner[0], f"a key of {where}") is not None
        }
    if kind in _LISTS:
        return _list(value, hint, where)
    if not isinstance(kind, type):
        return value
    for candidate in _meanings(value, is_item):
        if isinstance(candidate, kind) and (kind is bool or not isinstance(candidate, bool)):
            return candidate
    raise _Mismatch(where, value, hint)


def _list(value: Any, hint: Any, where: str) -> Any:
    """In a Sequence the order matters. Any other list may be a set, or its only item."""
    [item], ordered = get_args(hint), get_origin(hint) is Sequence
    if item is object:  # It may have no end.
        return value
    if _is_list(value) and not (ordered and isinstance(value, set | frozenset)):
        return [_convert(v, item, f"{where}[{n}]", is_item=True) for n, v in enumerate(value)]
    if ordered:
        raise _Mismatch(where, value, hint)
    return [_convert(value, item, where)]


def _meanings(value: Any, is_item: bool) -> list[Any]:
    """What a value may stand for, the nearest first."""
    if isinstance(value, str):
        return [str.__str__(value)]
    if isinstance(value, os.PathLike):
        return [value, os.fsdecode(value)]
    if isinstance(value, timedelta):
        return [value, value.total_seconds()]
    if isinstance(value, bytearray | memoryview):
        return [bytes(value)]
    if isinstance(value, bool):
        return [value]
    words = [str(value)] if is_item else []  # As in a command, but never as a job's name.
    if isinstance(value, Integral):
        return [int(value), float(value), *words, bool(value)]
    if isinstance(value, Real | Decimal):
        return [float(value), *words]
    if getattr(value, "shape", None) == ():  # NumPy's booleans, and a tensor of one number.
        return _meanings(value.item(), is_item)
    return [value]


def _data(value: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _data(item, f"{where}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item, f"{where}[{position}]") for position, item in enumerate(value)]
    for candidate in value, *_meanings(value, is_item=False):
        with suppress(TypeError):
            msgspec.to_builtins(candidate)
            return candidate
    raise _Mismatch(where, value, Any)


def _is_list(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "shape", None) == ()
    return isinstance(value, Iterable) and not is_scalar


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _in_words(hint: Any) -> str:
    kinds = (get_origin(option) or option for option in _options(hint))
    names = dict.fromkeys(_NAMES.get(kind) or f"a {kind.__name__}" for kind in kinds)
    return " or ".join(name for name in names if name != "None")
