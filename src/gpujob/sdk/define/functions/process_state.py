"""Finds what a script has set for its whole process: seeds, PyTorch's modes and variables.

Each is sent only if the script's text sets it. Otherwise the pod's own is the right one.
"""

import ast
import os
import pickle
import sys
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any

from gpujob.sdk.define.functions import rebuild, source
from gpujob.sdk.define.functions.changes import nodes_outside, target_of
from gpujob.sdk.define.functions.source import Definition
from gpujob.sdk.define.functions.steps import Call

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


def steps(scripts: Iterable[dict[str, Any]], sent: Collection[Definition]) -> list[object]:
    """What the pod does to have the same."""
    nodes = [(node, variables) for variables in scripts for node in nodes_outside(sent, variables)]
    wanted = {row for node, variables in nodes for row in _set_by(node, variables)}
    made: list[object] = []
    for module, read, write in filter(wanted.__contains__, (*_GENERATORS, *_MODES)):
        if sys.modules.get(module):
            state = pickle.dumps(getattr(sys.modules[module], read)(), protocol=4)
            made.append(Call(rebuild.set_state, module, write, state))
    assigned = {name for node, _ in nodes for name in _variables_set_by(node)}
    named = {text for definition in sent for text in definition.strings()}
    variables = sorted(name for name in named & os.environ.keys() if name in assigned)
    return made + [Call(rebuild.set_default_variable, name, os.environ[name]) for name in variables]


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
