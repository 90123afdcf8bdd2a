"""Calls a job's function in the pod, and prints its result.

It runs in the user's image, on the standard library of Python 3.9 or later. It first writes a
script that stands for the user's own, since multiprocessing and Lightning start that script again.
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import contextlib
import copy
import dataclasses
import enum
import importlib
import inspect
import json
import os
import pickle
import re
import sys
import tempfile
import traceback
import types
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

RUNNER, REBUILD = "GPUJOB_RUNNER", "GPUJOB_REBUILD"
FUNCTION, ARGUMENTS = "GPUJOB_FUNCTION", "GPUJOB_ARGUMENTS"
PLACEHOLDERS = "GPUJOB_ARGS"
"""The variable that says, in JSON, what each `{NAME}` in the arguments stands for.

It is no secret. A sweep fills it in.
"""
PLACEHOLDER = re.compile(r"(?<!\$)(?!(?<=\{)\{[\w.-]+\}\})\{([\w.-]+)\}")  # Not ${a} or {{a}}.
RESULT_MARK = "gpujob: result"
RESULT_FILE = "gpujob-result.json"
"""The result's file in the outputs of a job that keeps any, where it outlasts the log."""
MAX_RESULT = 1 << 20
TAG = "gpujob:"
"""Begins the key that tags a value which JSON lacks, as in `{"gpujob:tuple": [1]}`."""

_PIECE = 4000  # A pipe keeps a write of up to 4,096 bytes whole among those of other processes.
_FILES = {
    RUNNER: "gpujob_runner.py",
    REBUILD: "gpujob_rebuild.py",
    FUNCTION: "function",
    ARGUMENTS: "arguments",
}
_SCRIPT = """\
__import__("sys").path.extend([{start!r}, {folder!r}])
__import__("gpujob_runner").run_script(globals())
"""


def main() -> None:
    # Even a read-only container may write here.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for variable, name in _FILES.items():
            # Taken out, since experiment trackers and crash reports record the environment.
            Path(folder, name).write_text(os.environ.pop(variable), encoding="utf-8")
        script = Path(folder, "gpujob_function.py")
        script.write_text(_SCRIPT.format(start=str(Path.cwd()), folder=folder), encoding="utf-8")
        sys.path.append(folder)
        sys.argv[0] = str(script)
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        module.__file__ = str(script)
        # Without a launcher's WORLD_SIZE, a RANK is the user's own, such as that of a LoRA.
        has_rank = {"RANK", "WORLD_SIZE"} <= os.environ.keys()
        is_first = os.environ["RANK" if has_rank else "GPUJOB_INDEX"] == "0"
        result = importlib.import_module("gpujob_runner").run_script(vars(module))
        if is_first:
            _report(result)


def run_script(script: dict[str, Any]) -> object:
    """Defines the function and what it uses in the script's globals, and then calls it.

    A process that multiprocessing has spawned only needs the definitions.
    """
    if sys.excepthook is sys.__excepthook__:  # Which quotes only from files, before Python 3.13.
        sys.excepthook = traceback.print_exception
    texts = (Path(__file__).with_name(_FILES[name]).read_text() for name in (FUNCTION, ARGUMENTS))
    try:
        function, arguments = importlib.import_module("gpujob_rebuild").load(script, *texts)
        if script["__name__"] != "__main__":
            return None
        values = json.loads(os.environ[PLACEHOLDERS], object_hook=_from_sweep)
        result = function(**map_strings(arguments, lambda text: _filled(text, values)))
        return asyncio.run(result) if inspect.iscoroutine(result) else result
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # From the user's first.
        # Tells the reader of the log that the traceback, which has no top level, ends the process.
        print("The job's function raised:", file=sys.stderr)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def map_strings(value: Any, change: Callable[[str], object], within: tuple[int, ...] = ()) -> Any:
    """The value, with `change` applied to each string and path in its containers and dataclasses.

    What has no change is not copied. `within` has the ids of the objects that hold this one.
    """
    if type(value) is str:
        return change(value)
    if isinstance(value, PurePath):
        text = str(change(str(value)))
        return value if text == str(value) else type(value)(text)
    if type(value) in (list, tuple, dict):
        old = [*value.items()] if isinstance(value, dict) else value
        new = [map_strings(item, change, within) for item in old]
        return value if all(item is old[at] for at, item in enumerate(new)) else type(value)(new)
    if id(value) in within:
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        parts = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    elif isinstance(value, (argparse.Namespace, types.SimpleNamespace)):
        parts = vars(value)
    else:
        return value
    if (changed := map_strings(parts, change, (*within, id(value)))) is not parts:
        value = copy.copy(value)
        for name, part in changed.items():
            object.__setattr__(value, name, part)  # It may be frozen.
    return value


def _filled(text: str, values: dict[str, object]) -> object:
    """Replaces the placeholders. A string that is only one becomes the value, with its type."""
    if whole := PLACEHOLDER.fullmatch(text):
        return values.get(whole[1], text)
    return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)


def to_json(value: Any, convert: Callable[[Any], object]) -> object:
    """Data for `json.dumps` that keeps tuples, bytes and keys. `convert` gets any other type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is bytes:
        return {f"{TAG}bytes": base64.b64encode(value).decode()}
    if type(value) in (list, tuple):
        items = [to_json(item, convert) for item in value]
        return items if isinstance(value, list) else {f"{TAG}tuple": items}
    if type(value) is not dict:
        return convert(value)
    if all(type(key) is str and not key.startswith(TAG) for key in value):
        return {key: to_json(item, convert) for key, item in value.items()}
    return {f"{TAG}dict": [to_json([*pair], convert) for pair in value.items()]}


def from_json(found: dict[str, Any]) -> object:
    """The `object_hook` that undoes `to_json`. It runs no code, so it may read a log."""
    kinds: dict[str, Any] = {"tuple": tuple, "dict": dict, "bytes": base64.b64decode}
    for name, kind in kinds.items():
        if TAG + name in found:
            return kind(found[TAG + name])
    return found


def _from_sweep(found: dict[str, Any]) -> object:
    pickled = found.get(f"{TAG}pickle")
    return pickle.loads(base64.b64decode(pickled)) if pickled else from_json(found)


def _plain_result(value: Any) -> object:
    plain: object
    kinds = (kind for kind in (dict, list, tuple, int, float, str) if isinstance(value, kind))
    if hasattr(value, "tolist"):  # Tensors, and NumPy's arrays and numbers.
        plain = value.tolist()
    elif isinstance(value, enum.Enum):
        plain = value.value
    elif isinstance(value, PurePath):
        plain = str(value)
    elif isinstance(value, (set, frozenset)):
        plain = list(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        plain = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif kind := next(kinds, None):  # Such as a Counter or a named tuple.
        plain = kind(value)
    elif isinstance(value, os.PathLike):
        plain = os.fsdecode(value)
    else:
        raise TypeError(f"the function's result holds a {type(value).__name__}, which is not JSON")
    return to_json(plain, _plain_result)


def _report(result: object) -> None:
    text = json.dumps(to_json(result, _plain_result))
    if len(text) > MAX_RESULT:
        raise ValueError("the function's result is over 1 MiB of JSON; write it to a volume")
    if outputs := os.environ.get("GPUJOB_OUTPUTS"):
        with contextlib.suppress(OSError):  # On a full claim, the log still has the result.
            draft = Path(outputs, f".{RESULT_FILE}")
            draft.write_text(text, encoding="ascii")
            draft.replace(draft.with_name(RESULT_FILE))
    sys.stdout.flush()
    pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
    for number, piece in enumerate(pieces, 1):
        os.write(1, f"{RESULT_MARK} {number}/{len(pieces)} <{piece}>\n".encode())


if __name__ == "__main__":
    main()
