"""Finds what a script has changed in other modules, as with `config.LR = 0.1`.

The pod imports those modules anew. All their values cannot be sent, since many are rightly
different there, such as the device or the rank. So a value is sent if the script's text assigns it
or could have changed it in place, or if it no longer is what its own module's text gives it.
"""

import argparse
import ast
import enum
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from gpujob.sdk.define.functions import source
from gpujob.sdk.define.functions.source import Definition

_SIMPLE = (bool, int, float, complex, str, bytes, type(None), PurePath, enum.Enum)
_OF_THE_PROCESS = ("sys", "os", "builtins", "__main__")
_DEEPEST = 20
_HARMLESS_CALLS = (["int"], ["float"], ["str"], ["dict"], ["list"], ["tuple"], ["range"], ["len"])


class Place(NamedTuple):
    module: str
    path: str
    """Of attributes, with dots between them."""

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"

    def inner(self, name: str) -> "Place":
        return Place(self.module, f"{self.path}.{name}".lstrip("."))


class Change(NamedTuple):
    place: Place
    value: object
    in_place: bool
    """Whether the object was changed, and not replaced by another."""


def is_plain(value: Any, is_sent: Callable[[object], bool], depth: int = 0) -> bool:
    """Whether it is settings or the like, and holds no library's object."""
    if isinstance(value, _SIMPLE) or is_sent(value):
        return True
    if isinstance(value, dict | list | tuple | set | frozenset):
        parts = [*value.items()] if isinstance(value, dict) else value
    elif isinstance(value, SimpleNamespace | argparse.Namespace) or (
        source.is_users_module(type(value).__module__) and hasattr(value, "__dict__")
    ):
        parts = [*vars(value).values()]
    else:
        return False
    return depth < _DEEPEST and all(is_plain(part, is_sent, depth + 1) for part in parts)


class Changes:
    def __init__(self, scripts: Collection[str], is_sent: Callable[[object], bool]) -> None:
        """Note the user's imported modules, and which of their names holds each object.

        `scripts` are left out: they are the modules that are sent, and not imported.
        """
        self._is_sent = is_sent
        self._modules = {
            name: module
            for name, module in [*sys.modules.items()]
            if name not in (*scripts, "__mp_main__")
            and isinstance(module, ModuleType)
            and vars(module).get("__file__")
            and source.is_users_module(name)
        }
        self._holders: dict[int, Place] = {}
        for name, module in self._modules.items():
            for attribute, value in vars(module).items():
                if not (attribute.startswith("__") or _is_named_or_constant(value)):
                    self._holders.setdefault(id(value), Place(name, attribute))

    def holder_of(self, value: object) -> Place | None:
        """Where another of the user's modules has this very object."""
        return self._holders.get(id(value))

    def find(
        self, scripts: Iterable[dict[str, Any]], sent: Collection[Definition], used: Iterable[str]
    ) -> Iterator[Change]:
        """The changes to the modules in `used`, and to those that these use in turn."""
        reached = self._reached(used)
        for name in sorted(reached & self._modules.keys()):
            module = self._modules[name]
            tree = source.tree_of(vars(module)["__file__"])
            yield from self._no_longer_as_written(Place(name, ""), module, tree)
        packages = {name.partition(".")[0] for name in reached - self._modules.keys()}
        for variables in scripts:
            for change in self._assigned_in(nodes_outside(sent, variables), variables):
                name = change.place.module
                if name in reached or name.partition(".")[0] in packages:
                    yield from [change] if name not in _OF_THE_PROCESS else []

    def _reached(self, used: Iterable[str]) -> set[str]:
        reached, waiting = set(), [*used]
        while waiting:
            if (name := waiting.pop()) in reached:
                continue
            reached.add(name)
            if module := self._modules.get(name):
                tree = source.tree_of(vars(module)["__file__"])
                waiting += source.imports_in(tree)
                for value in vars(module).values():
                    if isinstance(value, ModuleType):
                        waiting.append(value.__name__)
                    elif isinstance(value, type | FunctionType):
                        waiting.append(value.__module__)
                    elif holder := self.holder_of(value):
                        waiting.append(holder.module)
        return reached

    def _no_longer_as_written(self, place: Place, owner: Any, scope: Any) -> Iterator[Change]:
        """Compares a module or a class with the values that its text gives."""
        written, classes = _written_values(scope, vars(sys.modules[place.module])), {}
        for node in source.statements_of(scope):
            if isinstance(node, ast.ClassDef):
                classes[node.name] = node
        # Decorators and metaclasses add names to a class, and `import *` to a module.
        is_closed = bool(scope.body) and "*" not in written and type(owner) in (ModuleType, type)
        for name, value in [*vars(owner).items()]:
            if name.startswith("__") or isinstance(value, ModuleType | enum.Enum):
                continue
            constants = written.get(name, [] if is_closed else [...])
            is_settings = is_plain(value, self._is_sent)
            if self._is_sent(value) and "<locals>" not in getattr(value, "__qualname__", ""):
                yield Change(place.inner(name), value, in_place=False)
            elif name in classes and isinstance(value, type):
                yield from self._no_longer_as_written(place.inner(name), value, classes[name])
            elif any(c is ... or _is_same(c, value) for c in constants):
                continue
            # A private name that has come to hold an object is a cache, which the pod fills itself.
            elif is_settings or (constants and name[0] != "_" and not _is_descriptor(value)):
                yield Change(place.inner(name), value, in_place=True)

    def _assigned_in(
        self, nodes: Iterable[ast.AST], variables: dict[str, Any], *, follow: bool = True
    ) -> Iterator[Change]:
        only_read: set[ast.AST] = set()  # A node comes before those inside it.
        for node in nodes:
            only_read.update(self._only_read_by(node, variables))
            path, in_place = target_of(node)
            if not in_place and (assigned := self._resolve(path, variables)):
                yield Change(*assigned, in_place=False)
            if in_place and (changed := self._resolve(path, variables)):
                yield from self._changed_in_place(*changed)
            if not (named := self._resolve(source.dotted(node), variables)):
                continue
            place, value = named
            if follow:  # Such as `config.load`, which may assign its module's globals.
                yield from self._assigned_by(value)
            # Whoever has a list, a dict or an instance may change it, under any name.
            is_mutable = place.module in self._modules and not _is_named_or_constant(value)
            if is_mutable and node not in only_read and is_plain(value, self._is_sent):
                yield Change(place, value, in_place=True)

    def _only_read_by(self, node: ast.AST, variables: dict[str, Any]) -> list[ast.expr]:
        """The parts of an expression that it cannot change or hand on, as `cfg` in `cfg.name`."""
        match node:
            case ast.Call(ast.Name("len" | "print" | "str" | "repr"), arguments):
                return arguments
            case ast.FormattedValue(owner):
                return [owner]
            case ast.Attribute(owner, ctx=ast.Load()):
                found = self._resolve(source.dotted(node), variables)
                return [owner] if found and isinstance(found[1], _SIMPLE) else []
            case ast.Subscript(owner, ast.Constant(key), ast.Load()):
                _, table = self._resolve(source.dotted(owner), variables) or (None, None)
                is_simple = isinstance(table, dict) and isinstance(dict.get(table, key), _SIMPLE)
                return [owner] if is_simple else []
        return []

    def _changed_in_place(self, place: Place, value: object) -> Iterator[Change]:
        """Find the changes inside a value that cannot be sent whole.

        That is one which also holds a library's object, such as a dtype or an activation.
        """
        if place.module not in self._modules or is_plain(value, self._is_sent):
            return
        kind = type(value)
        if isinstance(value, dict | list | set):
            yield Change(place, value, in_place=True)
        elif source.is_users_module(kind.__module__) and kind.__setattr__ is object.__setattr__:
            # Its other attributes, such as an open file, stay the pod's own.
            for name, part in getattr(value, "__dict__", {}).items():
                if is_plain(part, self._is_sent):
                    yield Change(place.inner(name), part, in_place=True)

    def _assigned_by(self, function: Any) -> Iterator[Change]:
        if isinstance(function, FunctionType) and function.__module__ in self._modules:
            with suppress(source.CannotSend):
                nodes = [*ast.walk(source.find_function(function).node)]
                variables = function.__globals__
                for name in (n for node in nodes if type(node) is ast.Global for n in node.names):
                    if name in variables and is_plain(variables[name], self._is_sent):
                        yield Change(Place(function.__module__, name), variables[name], False)
                yield from self._assigned_in(nodes, variables, follow=False)

    def _resolve(self, path: list[str], variables: dict[str, Any]) -> tuple[Place, Any] | None:
        """What a dotted name is now, and how to reach it from a module that the pod imports."""
        if not path or (value := variables.get(path[0], sys.modules.get(path[0]))) is None:
            return None
        place = self.holder_of(value)
        if isinstance(value, type | FunctionType) and not self._is_sent(value):
            place = Place(value.__module__, value.__qualname__)
        for name in path[1:]:
            if isinstance(value, ModuleType):
                place = Place(value.__name__, "")
            if not place or not hasattr(value, name):
                return None
            own = vars(value) if isinstance(value, type) else {}  # With its `staticmethod`.
            place, value = place.inner(name), own.get(name, getattr(value, name))
        return (place, value) if place else None


def nodes_outside(sent: Collection[Definition], variables: dict[str, Any]) -> Iterator[ast.AST]:
    """The nodes of a script that will not run in the pod."""
    for file in source.files_of(variables):
        skipped = {(d.node.lineno, d.node.col_offset) for d in sent if d.file == file}
        waiting: list[Any] = [*source.tree_of(file).body]
        while waiting:
            node = waiting.pop()
            if (getattr(node, "lineno", 0), getattr(node, "col_offset", 0)) not in skipped:
                yield node
                waiting += ast.iter_child_nodes(node)


def target_of(node: ast.AST) -> tuple[list[str], bool]:
    """The dotted name of what the node may change, and whether it does so in place."""
    match node:
        case ast.Attribute(ctx=ast.Store()) if path := source.dotted(node):
            return path, False
        case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]):
            return ([*path, name] if (path := source.dotted(owner)) else []), False
        case (
            ast.Attribute(owner, ctx=ast.Store() | ast.Del())
            | ast.Subscript(owner, ctx=ast.Store() | ast.Del())
            | ast.Call(ast.Name("setattr"), [owner, *_])
            | ast.Expr(ast.Call(ast.Attribute(owner)))  # A method whose result is not used.
        ):
            while not (path := source.dotted(owner)) and type(owner) in (
                ast.Subscript,
                ast.Attribute,
            ):
                owner = vars(owner)["value"]
            return path, True
    return [], False


def _written_values(scope: ast.AST, variables: dict[str, Any]) -> dict[str, list[object]]:
    """The values that a module's or class's text gives each name, with `...` for any unknown.

    `variables` are the module's globals. An expression such as `2 * BASE` is worked out again,
    unless it calls the user's or a library's code, or reads a name that is assigned twice.
    """
    written = _expressions(scope)
    # Never `os` or `sys`: a copy of the environment must not pass for a changed setting.
    outer = {
        name: value
        for name, value in variables.items()
        if _is_named_or_constant(value) and value is not os and value is not sys
    }
    known = {name: value for name, value in outer.items() if name not in written}
    found: dict[str, list[object]] = {}
    for name, expressions in written.items():
        found[name] = [_evaluated(expression, known) for expression in expressions]
        if len(expressions) == 1 and found[name][0] is not ...:
            known[name] = found[name][0]
        elif len(expressions) == 1 and isinstance(outer.get(name), ModuleType | type):
            known[name] = outer[name]
    return found


def _expressions(scope: ast.AST) -> dict[str, list[ast.expr | None]]:
    """What a module's or class's text assigns to each name, with None for any other binding."""
    assigned: dict[int, ast.expr] = {}
    found: dict[str, list[ast.expr | None]] = {}
    for node in source.statements_of(scope):
        match node:
            case ast.AnnAssign(target, value=None):
                assigned[id(target)] = ast.copy_location(ast.Constant(None), node)
            case ast.Assign([target], value) | ast.AnnAssign(target, value=ast.expr() as value):
                assigned[id(target)] = value
            case ast.Name(name, ast.Store()):
                found.setdefault(name, []).append(assigned.get(id(node)))
            case ast.alias(name, alias):
                found.setdefault(alias or name.partition(".")[0], []).append(None)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.setdefault(name, []).append(None)
        # A name that the module changes in place has no known value. The module fills it itself,
        # perhaps with what is particular to the machine.
        if (path := target_of(node)[0]) and path[0] in found:
            found[path[0]].append(None)
    return found


def _evaluated(expression: ast.expr | None, known: dict[str, Any]) -> object:
    if expression is None:
        return ...
    for node in ast.walk(expression):
        is_call = isinstance(node, ast.Call) and source.dotted(node.func) not in _HARMLESS_CALLS
        if is_call or isinstance(node, ast.Lambda | ast.GeneratorExp):
            return ...
    with suppress(Exception):
        value = eval(compile(ast.Expression(expression), "<setting>", "eval"), {**known})
        return ... if callable(value) else value  # As in `original = torch.load`, before a patch.
    return ...


def _is_same(written: object, value: object) -> bool:
    """Whether two values have the same type and text. Equality would take 1 for 1.0 and True."""
    return type(written) is type(value) and (written is value or repr(written) == repr(value))


def _is_named_or_constant(value: object) -> bool:
    return isinstance(value, (*_SIMPLE, tuple, frozenset, ModuleType, type, FunctionType))


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")
