"""Finds the text of a user's function or class, and what that text names."""

import __future__

import ast
import dis
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gpujob.sdk.define.functions import rebuild

_LIBRARY_FILE = re.compile(
    rf"{re.escape(sysconfig.get_path('stdlib'))}/|.*/(site|dist)-packages/|<frozen "
)
_CELL = re.compile(r"<(ipython-input|python-input|cell)|.*/ipykernel_\d+/")
# What Python may compile differently in a whole file than in one function, and still mean the same.
_OPERATIONS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "LOAD_SMALL_INT")


class CannotSend(Exception):
    """Why one value cannot travel. Whoever catches it adds the value's name."""


@dataclass(frozen=True)
class Definition:
    """A `def`, `lambda` or `class` in a file or a notebook's cell."""

    source: rebuild.Source
    node: Any
    in_class: str = ""
    code: CodeType | None = None
    """A function's, as compiled from the text."""

    @property
    def file(self) -> str:
        return self.source[0]

    @property
    def decorators(self) -> list[ast.expr]:
        return getattr(self.node, "decorator_list", [])

    def strings(self) -> list[str]:
        constants = (n.value for n in ast.walk(self.node) if isinstance(n, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    def names_in_annotations(self) -> set[str]:
        nodes = ast.walk(self.node)
        hints = (getattr(n, "annotation", None) or getattr(n, "returns", None) for n in nodes)
        return {word for hint in hints if hint for word in re.findall(r"\w+", ast.unparse(hint))}

    def submodules(self, visible: Mapping[str, object]) -> Iterator[str]:
        """The submodules that it uses, such as `a.b`, which `import a` alone may not bring."""
        for node in ast.walk(self.node):
            if len(path := dotted(node)) > 1 and isinstance(
                top := visible.get(path[0]), ModuleType
            ):
                name = ".".join([top.__name__, *path[1:]])
                yield from [name] if name in sys.modules else []


def imports_in(tree: ast.AST) -> Iterator[str]:
    """The modules that it may import when it runs."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def is_library_file(file: str) -> bool:
    return bool(_LIBRARY_FILE.match(file))


def is_users_module(name: str | None) -> bool:
    """Whether it is a script, a notebook or a module beside them, and not an installed one."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    if not file:
        return name == "__main__" or name not in sys.modules
    return not is_library_file(file) and (name or "").partition(".")[0] != "gpujob"


def is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename)


def dotted(node: ast.AST) -> list[str]:
    """`["a", "b"]` for `a.b`, and nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (start := dotted(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def tree_of(file: str, variables: dict[str, Any] | None = None) -> ast.Module:
    """The file's syntax tree, empty if it is gone or no Python. It is cached, so never edit it."""
    return _parsed("".join(linecache.getlines(file, variables)))


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return ast.parse(text)
    return ast.Module([], [])


def files_of(variables: Mapping[str, Any]) -> list[str]:
    """The file of the module with these globals, or a notebook's cells from first to last."""
    cells = [name for name in linecache.cache if _CELL.match(name)]
    file = variables.get("__file__")
    return [file] if file and not (cells and variables.get("__name__") == "__main__") else cells


def global_names(code: CodeType) -> list[str]:
    """The globals that the code, or any that is nested in it, reads or deletes."""
    uses = ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [*dict.fromkeys(step.argval for step in steps if step.opname in uses)]


def find_function(function: FunctionType) -> Definition:
    """The text that compiles to the function's code. The file may have changed since it ran."""
    code, file = function.__code__, function.__code__.co_filename
    linecache.checkcache(file)
    tree = tree_of(file, function.__globals__)
    if not tree.body:
        if file in ("<stdin>", "<string>"):
            raise CannotSend(
                f"this Python prompt keeps no source of {code.co_name}; define it in a file, "
                "a notebook or IPython"
            )
        raise CannotSend(f"the source of {code.co_name} cannot be found in {file}")
    is_lazy = bool(code.co_flags & __future__.annotations.compiler_flag)
    # A tool that rewrites functions, as pytest does, leaves nothing to compare.
    is_rewritten = any(name[0] == "@" for inner in _nested(code) for name in inner.co_names)
    named = [(node, in_class) for node, in_class in _scopes(tree) if _name(node) == code.co_name]
    named.sort(key=lambda found: abs(_first_line(found[0]) - code.co_firstlineno))
    for node, in_class in named:
        source = _source(file, node, is_lazy)
        with suppress(SyntaxError):  # Another of that name, whose `nonlocal` is not among these.
            new = rebuild.compile_function(
                source, rebuild.parse(source), code.co_freevars, in_class
            )
            if is_rewritten or _outline(new) == _outline(code):
                return Definition(source, node, in_class, new)
    raise CannotSend(
        f"{file} has changed since {code.co_name} was defined; run or import that file again"
    )


def find_class(cls: type, variables: dict[str, Any]) -> Definition | None:
    """The statement that has one of the class's methods in it, or else the last of its name."""
    members = (getattr(member, "__func__", member) for member in vars(cls).values())
    codes = [member.__code__ for member in members if is_users_function(member)]
    files = dict.fromkeys([*files_of(variables), *(code.co_filename for code in codes)])
    found = [
        (file, node)
        for file in files
        for node, _ in _scopes(tree_of(file, variables))
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__
    ]
    holding = [
        (file, node)
        for file, node in found
        for code in codes
        if file == code.co_filename and node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)
    ]
    if not found:
        return None
    file, node = (holding or found)[-1]
    is_lazy = variables.get("annotations") is __future__.annotations
    return Definition(_source(file, node, is_lazy), node)


def names_evaluated_by(node: ast.AST, *, annotations: bool) -> Iterator[str]:
    """The names that a statement or expression reads at once, and not when a function is called."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    for field, children in ast.iter_fields(node):
        is_later = field == "body" and _name(node) and not isinstance(node, ast.ClassDef)
        if not is_later and (annotations or field not in ("annotation", "returns")):
            for child in children if isinstance(children, list) else [children]:
                if isinstance(child, ast.AST):
                    yield from names_evaluated_by(child, annotations=annotations)


def statements_of(scope: ast.AST) -> Iterator[ast.AST]:
    """Every node in a module's or a class's own scope, but none inside its functions or classes."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not _name(child):
            yield from statements_of(child)


def is_assigned_after(name: str, definition: Definition, variables: dict[str, Any]) -> bool:
    """Whether the global may have had another value when the definition ran."""
    files = files_of(variables)
    for file in files[files.index(definition.file) :] if definition.file in files else ():
        start = definition.node.lineno if file == definition.file else 0
        for node in statements_of(tree := tree_of(file)):
            is_store = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if is_store and vars(node)["id"] == name and vars(node)["lineno"] > start:
                return True
        if any(isinstance(node, ast.Global) and name in node.names for node in ast.walk(tree)):
            return True
    return False


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Its cells, by the names of its free variables."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def home_of(function: FunctionType) -> dict[str, Any]:
    """The globals of the module that defined it, even behind another module's decorator."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            inner: FunctionType = cell.cell_contents
            if is_users_function(inner) and inner.__globals__.get(inner.__name__) is function:
                return inner.__globals__
    return function.__globals__


def _scopes(node: ast.AST, in_class: str = "") -> Iterator[tuple[Any, str]]:
    """Each definition, with the name of the nearest class around it."""
    for child in ast.iter_child_nodes(node):
        if _name(child):
            yield child, in_class
        yield from _scopes(child, child.name if isinstance(child, ast.ClassDef) else in_class)


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name
    return "<lambda>" if isinstance(node, ast.Lambda) else ""


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _source(file: str, node: Any, is_lazy: bool) -> rebuild.Source:
    """The definition's own text. The rest of the file is left out, since it may hold tokens."""
    lines = linecache.getlines(file)
    if isinstance(node, ast.Lambda):
        return file, node.lineno, f"({ast.get_source_segment(''.join(lines), node)})", is_lazy
    return file, _first_line(node), "".join(lines[_first_line(node) - 1 : node.end_lineno]), is_lazy


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _nested(inner)


def _outline(code: CodeType) -> list[object]:
    """Its parameters, names, constants and operators, in order."""
    outline: list[object] = []
    for inner in _nested(code):
        if not inner.co_flags & inspect.CO_NEWLOCALS or inner.co_name == "__annotate__":
            outline += inner.co_names  # A class's constants hold its place in the file.
            continue
        outline += (inner.co_varnames, inner.co_argcount, inner.co_kwonlyargcount)
        for step in dis.get_instructions(inner):
            if step.opcode in dis.hasconst and not inspect.iscode(step.argval):
                is_set = isinstance(step.argval, frozenset)
                outline.append(step.argval if is_set else repr(step.argval))
            elif step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
                outline.append(step.argval)
            elif step.opname in _OPERATIONS or step.opname.startswith("UNARY"):
                outline.append((step.opname, step.arg))
    return outline
