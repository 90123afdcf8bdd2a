"""Makes a function and what it uses again in the pod. The pickle is a series of calls to this file.

It runs in the user's image, on the standard library of Python 3.9 or later.
"""

from __future__ import annotations

import ast
import base64
import builtins
import collections
import dataclasses
import functools
import importlib
import io
import linecache
import os
import pickle
import sys
import types
import typing
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any

ALONE = "!"
"""The prefix of arguments that were pickled without the function, and share no object with it."""

_NAME_ON_THE_LAPTOP = "gpujob.sdk.define.functions.rebuild"
_MISSING = object()

Globals = dict[str, Any]
Source = tuple[str, int, str, bool]
"""A definition's file, first line and text, and whether its annotations stay strings."""

_scripts: dict[int, Globals] = {}
_made: dict[int, Any] = {}
"""What has been made, by its `id` on the laptop. In a cycle, a pickle asks for an object twice."""
_classes: set[type] = set()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(__name__ if module == _NAME_ON_THE_LAPTOP else module, name)


def load(script: Globals, function: str, arguments: str) -> tuple[Any, Any]:
    """The function and its arguments, with `script` as the globals of the function's module."""
    _scripts[0] = script
    first, second = (zlib.decompress(base64.b64decode(text)) for text in (function, arguments))
    unpickler = _Unpickler(io.BytesIO(first + second))
    loaded = unpickler.load()
    if arguments.startswith(ALONE):
        unpickler = _Unpickler(io.BytesIO(second))
    return loaded[1], unpickler.load()[1]


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*arguments, **keywords)


def first(value: Any, *_: object) -> Any:
    """Returns the first argument. The others are steps, which ran as they were loaded."""
    return value


def lookup(module: str, path: str = "") -> Any:
    found = importlib.import_module(module)
    return functools.reduce(getattr, path.split("."), found) if path else found


def optional(pickled: bytes, otherwise: object) -> Any:
    """Loads an annotation, or returns `otherwise` if the image lacks its library."""
    with suppress(Exception):
        return _Unpickler(io.BytesIO(pickled)).load()
    return otherwise


def union(*members: Any) -> Any:
    """`int | None`, which Python 3.9 has only as `Optional[int]`."""
    with suppress(TypeError):
        return functools.reduce(lambda left, right: left | right, members)
    return typing.Union[members]


def script_globals(number: int, package: str | None, file: str | None) -> Globals:
    """The globals of a module that is sent. Number 0 is the function's own."""
    if number not in _scripts:
        name = f"gpujob_script_{number}"
        _scripts[number] = vars(sys.modules.setdefault(name, types.ModuleType(name)))
    if file and (copy := _in_snapshot(file)) and not package:
        sys.path.insert(0, str(copy.parent))  # As for a script, whose neighbours can be imported.
    _scripts[number].update(__package__=package, __builtins__=builtins)
    return _scripts[number]


def module_globals(name: str) -> Globals:
    return vars(importlib.import_module(name))


def set_global(where: Globals, name: str, value: object) -> None:
    where[name] = value


def offer_global(where: Globals, name: str, value: object) -> None:
    if value is not None:
        where.setdefault(name, value)


def set_default_variable(name: str, value: str) -> None:
    os.environ.setdefault(name, value)


def set_state(module: str, function: str, pickled: bytes) -> None:
    """Sets the state of a random generator or the like, if the image has its library."""
    with suppress(ModuleNotFoundError):
        lookup(module, function)(pickle.loads(pickled))


def set_in_module(module: str, path: str, value: Any, in_place: bool) -> Any:
    """Repeats a change to another module, if the image has it, and returns the object there."""
    way, _, name = path.rpartition(".")
    try:
        owner = lookup(module, way)
    except ModuleNotFoundError:
        return value
    old: Any = getattr(owner, name, _MISSING)
    is_mutable = isinstance(old, (dict, list, set)) or hasattr(old, "__dict__")
    is_alike = type(old) is type(value) and not isinstance(old, (type, types.FunctionType, Enum))
    if old is value or not (in_place and is_mutable and is_alike):
        setattr(owner, name, value)
        return value
    if isinstance(old, (dict, list, set)):  # Other names for it must see the change too.
        old.clear()
        (old.extend if isinstance(old, list) else old.update)(value)
    if hasattr(old, "__dict__"):
        vars(old).clear()
        vars(old).update(vars(value))
    return old


def set_attributes(owner: Any, values: dict[str, Any]) -> None:
    """Sets them without calling the `__setattr__` of a metaclass or a frozen class."""
    for name, value in values.items():
        (type if isinstance(owner, type) else object).__setattr__(owner, name, value)


def new_cell() -> Any:
    return types.CellType()


def parse(source: Source) -> Any:
    """The definition's node, at its own lines."""
    _, line, text, _ = source
    if text[0].isspace():  # To dedent it would change the strings in it.
        block: Any = ast.parse("\n" * (line - 2) + f"if True:\n{text}").body[0]
        return block.body[0]
    node = ast.parse("\n" * (line - 1) + text).body[0]
    return node.value if isinstance(node, ast.Expr) else node


def compile_function(
    source: Source, node: Any, free: tuple[str, ...], in_class: str
) -> types.CodeType:
    """The code of a `def` or `lambda`, whose decorators, defaults and annotations are dropped.

    It is compiled inside a function that binds its free variables, and inside a class that gives
    private names their prefix. Neither is ever run.
    """
    node.decorator_list, node.type_params, node.returns = [], [], None
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        vars(argument)["annotation"] = None
    is_lambda = isinstance(node, ast.Lambda)
    body = ast.copy_location(ast.Expr(node), node) if is_lambda else node
    own = in_class or ("" if is_lambda else node.name)
    declaration = f"global {own}" if own and own not in free else "pass"
    inner = f"class {in_class}: pass" if in_class else "pass"
    tree: Any = ast.parse(f"def outer({', '.join(free)}):\n {declaration}\n {inner}")
    (tree.body[0].body[-1] if in_class else tree.body[0]).body[-1] = body
    code = _compile(tree, source)
    for _ in range(3 if in_class else 2):
        code = next(inside for inside in code.co_consts if isinstance(inside, types.CodeType))
    return code


def new_function(source: Source, where: Globals, cells: dict[str, Any], in_class: str) -> Any:
    code = compile_function(source, _adapted(source, where), tuple(cells), in_class)
    return types.FunctionType(code, where, closure=tuple(cells[n] for n in code.co_freevars))


def decorate(key: int, value: Any, source: Source, where: Globals, numbers: list[int]) -> Any:
    """Applies some of a definition's decorators again: those of libraries."""
    if key not in _made:
        written = parse(source).decorator_list
        for number in reversed(numbers):
            code = compile(ast.Expression(written[number]), source[0], "eval", dont_inherit=True)
            value = eval(code, where)(value)
        _made[key] = value
    return _made[key]


def new_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def register_all(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def new_read_only(items: dict[Any, Any]) -> Any:
    return types.MappingProxyType(items)


def new_class(key: int, kind: Any, name: str, bases: Any, where: Globals, body: Globals) -> Any:
    """A class of the metaclass `kind`. The user's hooks do not run: their effects are sent."""
    if key not in _made:
        builtin: Any = next(base for base in kind.__mro__ if base not in _classes)
        namespace = builtin.__prepare__(name, bases)
        for attribute, value in {"__module__": where["__name__"], **body}.items():
            namespace[attribute] = value
        with _without_subclass_hooks():
            _keep(key, builtin.__new__(kind, name, bases, namespace))
    return _made[key]


def new_named_tuple(key: int, name: str, where: Globals, fields: Any, defaults: Any) -> Any:
    if key not in _made:
        options = {"defaults": defaults, "module": where["__name__"], "rename": True}
        _keep(key, collections.namedtuple(name, fields, **options))
    return _made[key]


def run_class_statement(key: int, source: Source, where: Globals, decorators: list[int]) -> Any:
    """Runs the statement of a class that a library helps to make, with only these decorators."""
    if key not in _made:
        node = _adapted(source, where)
        node.decorator_list = [node.decorator_list[number] for number in decorators]
        earlier = where.get(node.name, _MISSING)
        with _without_subclass_hooks():
            exec(_compile(ast.Module([node], []), source), where)
        _keep(key, where[node.name])
        if earlier is not _MISSING:
            where[node.name] = earlier
    return _made[key]


def make_dataclass(cls: Any, fields: dict[str, tuple[str, Any]], options: dict[str, bool]) -> None:
    """Has this Python write the methods. `fields` gives each one's kind and `dataclasses.field`."""
    if "__dataclass_fields__" in vars(cls):
        return
    kinds = {"_FIELD_CLASSVAR": typing.ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}
    slots = {name: vars(cls)[name] for name in fields if name in vars(cls)}
    cls.__annotations__ = {name: kinds.get(kind, object) for name, (kind, _) in fields.items()}
    set_attributes(cls, {name: field for name, (_, field) in fields.items()})
    dataclasses.dataclass(**options)(cls)
    for name in fields.keys() & vars(cls).keys():  # Those that it has now come later.
        delattr(cls, name)
    set_attributes(cls, slots)
    if slots and options["frozen"] and "__setstate__" not in vars(cls):
        cls.__getstate__ = lambda self: [getattr(self, f.name) for f in dataclasses.fields(self)]
        cls.__setstate__ = lambda self, state: set_attributes(
            self, {f.name: state[at] for at, f in enumerate(dataclasses.fields(self))}
        )


def annotate(cls: Any, hints: dict[str, Any]) -> None:
    cls.__annotations__ = hints
    fields = vars(cls).get("__dataclass_fields__", {})
    for name in hints.keys() & fields.keys():
        fields[name].type = hints[name]
    made = vars(cls).get("__init__" if fields else "__new__")
    made = getattr(made, "__func__", made)
    if isinstance(made, types.FunctionType) and made.__code__.co_filename == "<string>":
        given = {name: field.type for name, field in fields.items() if field.init} or hints
        made.__annotations__ = {n: a for n, a in given.items() if n in made.__code__.co_varnames}


def _keep(key: int, cls: type) -> None:
    _made[key] = cls
    _classes.add(cls)


@contextmanager
def _without_subclass_hooks() -> Iterator[None]:
    name = "__init_subclass__"
    hooks = {cls: vars(cls)[name] for cls in _classes if name in vars(cls)}
    for cls in hooks:
        quiet = functools.partial(_library_subclass_hook, cls)
        set_attributes(cls, {name: classmethod(quiet)})
    yield
    for cls, hook in hooks.items():
        set_attributes(cls, {name: hook})


def _library_subclass_hook(base: Any, subclass: Any, **keywords: object) -> None:
    hook = super(base, subclass).__init_subclass__
    if not isinstance(hook, types.BuiltinMethodType):  # That of `object` takes no keywords.
        hook(**keywords)


def _compile(tree: ast.Module, source: Source) -> types.CodeType:
    flags = annotations.compiler_flag if source[3] else 0
    code: types.CodeType = compile(tree, source[0], "exec", flags, dont_inherit=True)
    return code


def _in_snapshot(file: str) -> Path | None:
    """Where the job's code has the laptop's file, if it has."""
    code, steps = os.environ.get("GPUJOB_CODE"), Path(file).parts
    places = (Path(code, *steps[start:]) for start in range(1, len(steps)) if code)
    return next((place for place in places if place.is_file()), None)


def _adapted(source: Source, where: Globals) -> Any:
    """The definition's node for this machine. Its lines are also left where tracebacks look."""
    file, line, text, _ = source
    node = parse(source)
    if not any(where is script for script in _scripts.values()):
        return node
    cached: Any = linecache.cache.get(file, ())
    lines = [*cached[2]] if len(cached) > 1 else []
    own = [f"{one}\n" for one in text.rstrip("\n").split("\n")]
    lines += ["\n"] * (line - 1 + len(own) - len(lines))
    if not isinstance(node, ast.Lambda) or not lines[line - 1].strip():
        lines[line - 1 : line - 1 + len(own)] = own
    linecache.cache[file] = (0, None, lines, file)
    return _Adapter(str(_in_snapshot(file) or file)).visit(node)


class _Adapter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def visit(self, node: ast.AST) -> Any:
        # The global of that name must stay the script that libraries start again.
        if isinstance(node, ast.Name) and node.id == "__file__" and isinstance(node.ctx, ast.Load):
            return ast.copy_location(ast.Constant(self._file), node)
        for field in ("annotation", "returns") if sys.version_info[:2] == (3, 9) else ():
            hint = getattr(node, field, None)
            if hint and any(isinstance(part, ast.BitOr) for part in ast.walk(hint)):
                setattr(node, field, ast.copy_location(ast.Constant(ast.unparse(hint)), hint))
        return self.generic_visit(node)
