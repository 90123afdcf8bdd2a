"""Writes a module that holds a function, and all that it uses of the script or notebook."""

import ast
import inspect
import math
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from gpujob.api.model import InvalidJob, Mistake

# Annotations are then never evaluated, so the names in them need not exist in the image.
_HEADER = "from __future__ import annotations\n"


def module_of(function: Callable[..., object]) -> str:
    """Its source, in which the function is named `gpujob_main`. Raises `InvalidJob`."""
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or inspect.ismethod(function):
        raise refusal(f"{function!r} is not a plain function; write one with def, and give args")
    module = _Module(inner.__module__, inner.__globals__)
    module.add("gpujob_main", function)
    return _HEADER + "\n".join(module.statements)


def refusal(message: str) -> InvalidJob:
    return InvalidJob(Mistake(("function",), message))


class _Module:
    def __init__(self, home: str, variables: dict[str, Any]) -> None:
        self.statements: list[str] = []
        self._home = home
        self._variables = variables
        self._values: dict[str, object] = {}

    def add(self, name: str, value: Any) -> None:
        """After whatever it needs, as far as no cycle prevents that."""
        if name in self._values:
            if self._values[name] is not value:
                raise refusal(f"it uses two different things named {name}; rename one")
            return
        is_code = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
        if is_code and value.__module__ == self._home:
            if value.__name__ == "<lambda>":
                raise refusal("a lambda cannot be sent; write it with def")
            if name == value.__name__:
                self._values[name] = value
                self._define(value)
                return
            self.add(value.__name__, value)
            statement = f"{name} = {value.__name__}"
        else:
            statement = _import(name, value) or f"{name} = {_literal(name, value)}"
        self._values[name] = value
        self.statements.append(statement)

    def _define(self, value: Any) -> None:
        source = _source(value)
        if source[0].isspace():  # To dedent it would change the strings in it.
            source = f"if True:\n{source}"
        visible = self._variables | _closure(value)
        for name in _global_names(symtable.symtable(_HEADER + source, "<function>", "exec")):
            if name in visible and not name.startswith("__"):
                self.add(name, visible[name])
        self.statements += (f"__import__({name!r})" for name in _submodules(source, visible))
        self.statements.append(source)


def _functions_of(value: Any) -> list[FunctionType]:
    members = vars(value).values() if inspect.isclass(value) else [value]
    return [inner for m in members if isinstance(inner := inspect.unwrap(m), FunctionType)]


def _source(value: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(value)
    # A notebook's class does not know its cell, but its methods do.
    for method in _functions_of(value) if inspect.isclass(value) else ():
        with suppress(OSError):
            lines, at = inspect.findsource(method)
            for node in ast.walk(ast.parse("".join(lines))):
                if isinstance(node, ast.ClassDef) and node.name == value.__name__:
                    start = min([node.lineno, *(d.lineno for d in node.decorator_list)]) - 1
                    if start <= at < (node.end_lineno or 0):
                        return "".join(lines[start : node.end_lineno])
    if any(f.__code__.co_filename == "<stdin>" for f in _functions_of(value)):
        raise refusal(
            f"this Python prompt keeps no source of {value.__name__}; define it in a file, "
            "a notebook or IPython"
        )
    raise refusal(
        f"the source of {value.__name__} cannot be found; define it inside the function, or in a "
        "module that the job can import"
    )


def _closure(value: Any) -> dict[str, object]:
    found = {}
    for function in _functions_of(value):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # It has no value yet.
                found[name] = cell.cell_contents
    return found


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced())
    for inner in scope.get_children():
        yield from _global_names(inner)


def _submodules(source: str, visible: dict[str, Any]) -> Iterator[str]:
    """`import a.b` binds only `a`, and importing `a` alone may not bring `b`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            package = visible.get(first)
            if isinstance(package, ModuleType) and f"{package.__name__}.{rest}" in sys.modules:
                yield f"{package.__name__}.{rest}"


def _import(name: str, value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    module, own_name = getattr(value, "__module__", ""), getattr(value, "__name__", name)
    home = sys.modules.get(module) if module != "__main__" else None
    if home and getattr(home, own_name, None) is value:
        return f"from {module} import {own_name} as {name}"
    return None


def _literal(name: str, value: Any) -> str:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, str, bytes):
        return repr(value)
    if kind in (list, tuple, set, frozenset):
        return f"{kind.__name__}([{', '.join(_literal(name, item) for item in value)}])"
    if kind is dict:
        return f"dict({_literal(name, list(value.items()))})"
    raise refusal(
        f"it uses the variable {name}, and a {kind.__name__} cannot be sent; make it inside the "
        "function, or pass plain data in args"
    )
