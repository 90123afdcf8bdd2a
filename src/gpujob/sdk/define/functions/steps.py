"""What the descriptions of functions and classes are made of: steps that the pod carries out."""

import ast
import builtins
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from types import ModuleType
from typing import Any, Protocol

from gpujob.sdk.define.functions import rebuild, source
from gpujob.sdk.define.functions.source import CannotSend, Definition

Globals = dict[str, Any]

# What these decorators make is sent as it is, so they need not be applied again.
_UNDERSTOOD = {
    *("property", "setter", "getter", "deleter", "staticmethod", "classmethod", "abstractmethod"),
    *("wraps", "cache", "lru_cache", "cached_property", "singledispatch", "total_ordering"),
    *("dataclass", "unique", "final", "override", "overload"),
}


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: object, **keywords: object):
        self._call = (function, arguments, keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        function, arguments, keywords = self._call
        return (rebuild.call, self._call) if keywords else (function, arguments)


class Lazy:
    """Unpickles as what `make` returns when the pickler gets to it."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild.first, (self._make(),)


class Sender(Protocol):
    """What the pickler does for those who describe a function or a class."""

    def is_sent(self, value: object) -> bool:
        """Whether this function or class is described, because the pod cannot import it."""

    def module_of(self, cls: type) -> Globals: ...

    def where(self, variables: Globals) -> object:
        """Unpickles as the globals that stand for these."""

    def named(self, name: str, value: object) -> object:
        """Unpickles as the value. If that cannot be sent, the refusal has this name."""

    def globals(self, variables: Globals, names: Iterable[str]) -> list[object]:
        """Steps that define these globals."""

    def hints(self, annotations: Mapping[str, object]) -> dict[str, object]:
        """Annotations, which become text where the image lacks their library."""

    def types(self, variables: Globals, names: Iterable[str]) -> list[object]:
        """Steps that define those of these globals that are types, if the image has them."""

    def uses(self, definition: Definition, variables: Globals) -> list[object]:
        """Steps for what the text needs besides the globals that its code reads."""

    def later(self, steps: object) -> object:
        """A step that carries out these once no class is half made."""

    def now(self) -> object:
        """A step that carries out all that was put off."""


def then(function: Callable[..., Any], *arguments: object, steps: list[object]) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object that a call makes and some steps complete."""
    return function, arguments, steps, None, None, rebuild.first


def library_decorators(definition: Definition, variables: Globals) -> list[int]:
    """The positions of libraries' decorators. The pod applies these again to get their effect."""
    numbers = []
    for number, written in enumerate(definition.decorators):
        path = source.dotted(written.func if isinstance(written, ast.Call) else written)
        if not path or path[-1] in _UNDERSTOOD:
            continue
        with suppress(AttributeError):
            start: Any = variables.get(path[0], sys.modules.get(path[0]))
            made_by = getattr(reduce(getattr, path[1:], start), "__module__", None)
            # Skip a decorator that is the method of an object, such as a registry. It changes that
            # object, which is sent.
            is_shared = isinstance(start, ModuleType | type) or len(path) == 1
            if start is not None and is_shared and not source.is_users_module(made_by):
                numbers.append(number)
    return numbers


def evaluated_again(
    sender: Sender, definition: Definition, variables: Globals, names: Iterable[str]
) -> list[object]:
    """Steps that define the names which the pod reads to repeat part of a definition."""
    steps: list[object] = []
    for name in dict.fromkeys(names):
        if name in variables:
            value = variables[name]
            is_data = not (callable(value) or isinstance(value, ModuleType))
            if is_data and source.is_assigned_after(name, definition, variables):
                raise CannotSend(
                    f"a library made {definition.node.name} with the value that {name} had then, "
                    f"and {name} is assigned again; give the later value another name"
                )
            steps += sender.globals(variables, [name])
        elif name in sys.modules:
            steps.append(
                Call(rebuild.offer_global, sender.where(variables), name, sys.modules[name])
            )
        elif not hasattr(builtins, name):
            raise CannotSend(
                f"a library made {definition.node.name} with the local variable {name}, which is "
                "out of reach; define both at the top level, or inside the job's function"
            )
    return [*steps, sender.now()]
