"""Checks the arguments of the public functions against their annotations.

msgspec converts what a Python program is likely to hold: a path for text, NumPy's numbers, a
timedelta for seconds. This module picks among a union's members and takes any iterable for a list,
which msgspec cannot. Anything else is a `TypeError` that names the argument.
"""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

import msgspec

from gpujob.api.validation.document import suggestion

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

LISTS = (Sequence, Collection, Iterable, list)
_SCALARS = (int, float, bool, str)
_NAMES: dict[object, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    bytes: "bytes",
    Callable: "a function",
    os.PathLike: "a path",
    Any: "plain data",
    **dict.fromkeys((Mapping, dict), "a dict"),
    **dict.fromkeys(LISTS, "a list"),
}


def checked(function: F, refusal: Callable[[str], TypeError] = TypeError) -> F:
    """Converts each argument before the call. An annotation written as a string is not checked."""
    signature = inspect.signature(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = _bind(signature, args, kwargs)
        except TypeError as error:
            name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
            raise refusal(f"{name}(): {error}") from None
        return function(*bound.args, **bound.kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper = awaited if inspect.iscoroutinefunction(function) else call
    return cast(F, functools.wraps(function)(wrapper))


def checked_methods(owner: C) -> C:
    """Applies `checked` to the constructor and every public method."""
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(owner, name, checked(member))
    return owner


def members(hint: Any) -> dict[Any, tuple[Any, ...]]:
    """The types that an annotation allows, each with its own arguments: `{list: (str,)}`."""
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    allowed = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return {get_origin(one) or one: get_args(one) for one in allowed}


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
    if value is None and parameter.default is not parameter.empty and NoneType not in members(hint):
        return parameter.default
    return _convert(value, hint, name)


def _convert(value: Any, hint: Any, where: str, *, is_item: bool = False) -> Any:
    kinds = members(hint)
    for kind, inner in kinds.items():
        if kind in (Mapping, dict):
            if isinstance(value, Mapping):
                return {
                    _convert(key, inner[0], f"a key of {where}"): _item(item, inner[1], where, key)
                    for key, item in value.items()
                }
        elif kind in LISTS:
            if inner[0] is object:  # It may have no end.
                return value
            if _is_list(value) and not (kind is Sequence and isinstance(value, set | frozenset)):
                return [_item(item, inner[0], where, n) for n, item in enumerate(value)]
        elif kind not in (Any, *_SCALARS) and _is_instance(value, kind):
            return value
    with suppress(TypeError, msgspec.ValidationError):
        return _single(value, kinds, is_item)
    for kind in kinds.keys() & {Collection, Iterable, list}:  # A name may stand for a list of one.
        with suppress(TypeError):
            return [_convert(value, kinds[kind][0], where)]
    names = (_NAMES.get(kind) or f"a {kind.__name__}" for kind in kinds if kind is not NoneType)
    wanted = " or ".join(dict.fromkeys(names))
    raise TypeError(f"{where} must be {wanted}, not {reprlib.repr(value)}")


def _item(value: Any, hint: Any, where: str, key: object) -> Any:
    return _convert(value, hint, f"{where}[{key!r}]", is_item=True)


def _single(value: Any, kinds: dict[Any, tuple[Any, ...]], is_item: bool) -> Any:
    """Converts a value that is not taken for a list or a dict."""
    if Any in kinds:
        with suppress(TypeError):
            msgspec.to_builtins(value)
            return value  # The very object, which may carry a job's code.
        return as_plain(value)
    if isinstance(value, bytes | bytearray | memoryview | date):  # msgspec would make text of them.
        return msgspec.convert(value, bytes if bytes in kinds else NoneType)
    plain = as_plain(value)
    if is_item and str in kinds and type(plain) in (int, float):
        return str(value)  # A number is a word in a command, but never a job's name.
    for kind in (kind for kind in _SCALARS if kind in kinds):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(plain, kind, strict=type(plain) is not int)  # 1 is True.
    raise TypeError(value)


def as_plain(value: Any) -> Any:
    """The value, made of built-in types alone. Raises TypeError if it cannot be."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value)
    return msgspec.to_builtins(value, enc_hook=_as_builtin)


def _as_builtin(value: Any) -> Any:
    """What msgspec should take in place of a type that it does not know."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and tensors.
        return value.tolist()
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, str | Mapping):  # A subclass, or a mapping that is no dict.
        return str.__str__(value) if isinstance(value, str) else dict(value)
    raise TypeError(value)


def _is_instance(value: object, kind: Any) -> bool:
    return not isinstance(kind, type) or isinstance(value, kind)  # A Literal is not checked.


def _is_list(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | bytearray | memoryview | Mapping)
    return isinstance(value, Iterable) and not (is_scalar or getattr(value, "shape", None) == ())
