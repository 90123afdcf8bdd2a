"""What a program can rely on in each public name, as text.

At a release, this pins as much of it as the user docs and examples show:

    python -m tests.public_api.surface > tests/public_api/released.txt
"""

import dis
import enum
import inspect
import re
import runpy
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]
GENERATOR = ROOT / "scripts" / "generate_api_reference.py"
PUBLIC_PATHS = list(runpy.run_path(GENERATOR)["PAGES"])
PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__contains__"}


def call_of(function):
    """`async(a, *, b=...)`: the parameters, without their types or their defaults' values."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A class with a built-in constructor.
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in parameters
    ]
    text = str(inspect.Signature(bare)).replace("Ellipsis", "...")
    return "async" * inspect.iscoroutinefunction(function) + text


def members_of(kind):
    """Each member's name, with its parameters if it is a method. The constructor's name is ""."""
    if issubclass(kind, enum.Enum):
        return {"": ""} | {name: repr(member.value) for name, member in kind.__members__.items()}
    names = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("gpujob")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            steps = dis.get_instructions(inspect.unwrap(constructor))
            names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    members = {"": call_of(kind)}
    for name in sorted(name for name in names if name in PROTOCOLS or name[0] != "_"):
        value = getattr(kind, name, None)
        members[name] = (
            call_of(value) if inspect.isfunction(value) or inspect.ismethod(value) else ""
        )
    if issubclass(kind, BaseException):  # What an `except` clause may name to catch it.
        members |= {f"<{base.__name__}>": "" for base in kind.__mro__[1:-3]}
    return members


def surface():
    found = {}
    for path in PUBLIC_PATHS:
        module = import_module(path)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            call = call_of(value) if inspect.isfunction(value) else ""
            found[f"{path}.{name}"] = members_of(value) if inspect.isclass(value) else {"": call}
    return found


def documented(found):
    """Without the members that no page or example names, or the constructors that none calls."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    code = [path.read_text() for path in ROOT.glob("examples/**/*.py")]
    for page in pages:
        if page.stem not in ("architecture", "testing"):
            code += re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL)
    text = "\n".join(code)
    words = set(re.findall(r"\w+", text))

    def is_shown(name, member):
        path, _, short = name.rpartition(".")
        value = getattr(import_module(path), short)
        if not member:
            return not inspect.isclass(value) or f"{short}(" in text
        is_data = member in getattr(value, "__struct_fields__", ())  # These are JSON keys too.
        is_method = short in ("Client", "AsyncClient") and path == "gpujob"  # One for each command.
        return is_data or is_method or not member[0].islower() or member in words

    return {
        name: {"": ""} | {m: call for m, call in members.items() if is_shown(name, m)}
        for name, members in found.items()
    }


def read(text):
    lines = (line.split("; ") for line in text.splitlines())
    return {name: dict(member.partition(":")[::2] for member in rest) for name, *rest in lines}


if __name__ == "__main__":
    for name, members in documented(surface()).items():
        print(
            name, *(f"{m}:{call}" if call or not m else m for m, call in members.items()), sep="; "
        )
