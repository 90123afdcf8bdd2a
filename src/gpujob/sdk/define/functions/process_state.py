"""Finds what a script has set for its whole process: seeds, PyTorch's modes and variables.

Each is sent only if the script's text sets it. Otherwise the pod's own is the right one.
"""

import ast
import linecache
import os
import pickle
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any

from gpujob.sdk.define.functions import rebuild, source
from gpujob.sdk.define.functions.changes import nodes_outside, target_of
from gpujob.sdk.define.functions.source import Definition
from gpujob.sdk.define.functions.steps import Call
from gpujob.sdk.warn import warn

# A module, and its functions that read and write the state.
_GENERATORS = (
    ("random", "getstate", "setstate"),
    ("numpy.random", "get_state", "set_state"),
    ("torch", "initial_seed", "manual_seed"),  # Which also seeds the GPUs.
    ("torch", "get_rng_state", "set_rng_state"),
)
_MODES = (
    ("torch", "get_default_dtype", "set_default_dtype"),
    ("torch", "get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("torch", "are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    ("torch", "is_grad_enabled", "set_grad_enabled"),
)
_ASKS_THE_MACHINE = re.compile(
    r"'((LOCAL|NODE|GROUP)_RANK|RANK|(LOCAL_)?WORLD_SIZE)'|cuda\.(is_available|device_count)\("
)


def first_steps(scripts: Iterable[dict[str, Any]]) -> list[object]:
    """Sets the script's variables that the user's other modules name, before any is imported."""
    files = {file for variables in scripts for file in source.files_of(variables)}
    nodes = (node for file in files for node in source.statements_of(source.tree_of(file)))
    if not (assigned := {*os.environ} & {n for node in nodes for n in _variables_set_by(node)}):
        return []
    modules = (sys.modules[name] for name in [*sys.modules] if source.is_users_module(name))
    others = {getattr(module, "__file__", None) or "" for module in modules} - files
    text = "".join(line for file in others for line in linecache.getlines(file))
    return _set_variables(name for name in assigned if f'"{name}"' in text or f"'{name}'" in text)


def steps(scripts: Iterable[dict[str, Any]], sent: Collection[Definition]) -> list[object]:
    """Sets the seeds and modes, and the script's variables that the function names."""
    nodes = [(node, variables) for variables in scripts for node in _that_ran(sent, variables)]
    wanted = {row for node, variables in nodes for row in _set_by(node, variables)}
    made: list[object] = []
    for module, read, write in filter(wanted.__contains__, (*_GENERATORS, *_MODES)):
        if sys.modules.get(module):
            state = pickle.dumps(getattr(sys.modules[module], read)(), protocol=4)
            made.append(Call(rebuild.set_state, module, write, state))
    assigned = {name for node, _ in nodes for name in _variables_set_by(node)}
    named = {text for definition in sent for text in definition.strings()}
    return made + _set_variables(name for name in named & os.environ.keys() if name in assigned)


def warn_if_of_this_machine(name: str, variables: dict[str, Any]) -> None:
    """Warn if the global was worked out from this machine's rank or GPUs, as `DEVICE` often is."""
    if not isinstance(variables[name], int | str) and type(variables[name]).__name__ != "device":
        return
    trees = map(source.tree_of, source.files_of(variables))
    for node in (node for tree in trees for node in source.statements_of(tree)):
        match node:
            case ast.Assign([ast.Name(target)], value) if target == name:
                if _ASKS_THE_MACHINE.search(ast.unparse(value)):
                    warn(
                        f"{name} is {variables[name]!r} on this machine, and will be so on every "
                        "rank; to have each rank's own, work it out inside the function"
                    )
            case ast.ImportFrom(str(module), names) if name in (alias.name for alias in names):
                other = vars(sys.modules[module]) if module in sys.modules else {}
                if name in other and other is not variables and source.is_users_module(module):
                    warn_if_of_this_machine(name, other)


def _set_variables(names: Iterable[str]) -> list[object]:
    return [Call(rebuild.set_default_variable, name, os.environ[name]) for name in sorted(names)]


def _that_ran(sent: Collection[Definition], variables: dict[str, Any]) -> Iterator[ast.AST]:
    """The nodes of the script's top level, and of the functions that are running or are called.

    A seed in a function that nobody called would otherwise give every rank the same numbers.
    """
    functions = [n for n in nodes_outside(sent, variables) if isinstance(n, ast.FunctionDef)]
    called = {"__init__", *(frame.f_code.co_name for frame, _ in traceback.walk_stack(None))}
    scopes: list[ast.AST] = [*map(source.tree_of, source.files_of(variables))]
    while scopes:
        for node in source.statements_of(scopes.pop()):
            yield node
            called.update(source.dotted(node.func)[-1:] if isinstance(node, ast.Call) else ())
        scopes += (function for function in functions if function.name in called)
        functions = [function for function in functions if function.name not in called]


def _set_by(node: ast.AST, variables: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    match node:
        case ast.Expr(ast.Call(called, arguments, keywords)) if arguments or keywords:
            path = source.dotted(called)
        case _:
            return
    start = variables.get(path[0], sys.modules.get(path[0])) if path else None
    if start is None or (len(path) > 1 and not isinstance(start, ModuleType)):
        return  # Such as the method of a generator of its own, which is sent as data.
    yield from (row for row in _MODES if row[2] == path[-1])
    if "seed" in path[-1].lower():
        owner = start.__name__ if len(path) > 1 else getattr(start, "__module__", None) or "random"
        own = [row for row in _GENERATORS if row[0].partition(".")[0] == owner.partition(".")[0]]
        yield from own or _GENERATORS  # Such as `seed_everything`.


def _variables_set_by(node: ast.AST) -> Iterator[object]:
    if target_of(node)[0][-1:] == ["environ"]:
        for part in ast.walk(node):
            yield part.value if isinstance(part, ast.Constant) else getattr(part, "arg", None)
