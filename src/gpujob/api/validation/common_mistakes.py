"""Mistakes that people often make in a manifest, and what they meant."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpujob.api.model import DURATION, Mistake, Object
from gpujob.api.types.spec import Spec
from gpujob.api.units import parse_quantity

_LEAST_BYTES = 2**20  # No container starts with less.
# Not `/opt/my tools/train`, in which the space is that of a folder's name.
_PROGRAM_AND_ARGUMENTS = re.compile(r"(?![./]\S* \S*/)\S+ .+")
_SHELL = re.compile(r"[|&;<>]")
_ELSEWHERE = {
    "args": "add them to the end of command",
    "cpu": "write it as resources: {requests: {cpu: ...}}",
    "memory": "write it as resources: {requests: {memory: ...}}",
}


def meant(value: Any, schema: Object) -> Iterator[Any]:
    """Values of the right type that a value of the wrong one may stand for, the likeliest first."""
    match schema.get("type"), value:
        case "string", int() | float() | str() if schema.get("pattern") == DURATION:
            yield f"{value}s"
        case "object", str():
            yield {value: []}
        case "object", list() if all(isinstance(item, str) for item in value):
            yield {item: [] for item in value}
            yield dict(item.partition("=")[::2] for item in value if "=" in item)
        case "array", dict():
            yield [value]
            yield [{"name": name, "value": _text(item)} for name, item in value.items()]
        case "array", str():
            with suppress(ValueError):
                yield shlex.split(value)
            yield [{"name": value}]


def elsewhere(field: str, known: Object) -> str:
    """A remark on a container's field that was written in the short form, or nothing."""
    return f"; {_ELSEWHERE[field]}" if field in _ELSEWHERE and "gpus" in known else ""


def valid_slips(spec: Spec) -> Iterator[Mistake]:
    """Warnings for values that Kubernetes accepts but nobody means, such as 16m of memory."""
    yield from _container({"command": spec.command, "resources": spec.resources}, ("spec",))
    for number, task in enumerate(spec.tasks):
        for position, container in enumerate(task.template["spec"]["containers"]):
            path = ("spec", "tasks", number, "template", "spec", "containers", position)
            yield from _container(container, path)


def _container(container: Object, path: tuple[str | int, ...]) -> Iterator[Mistake]:
    program, *rest = container.get("command") or [""]
    if not rest and _PROGRAM_AND_ARGUMENTS.fullmatch(program):
        with suppress(ValueError):
            words = ["sh", "-c", program] if _SHELL.search(program) else shlex.split(program)
            yield Mistake(
                (*path, "command"),
                "is one word, so all of it is taken for a program's name; "
                f"write {json.dumps(words, ensure_ascii=False)}",
            )
    for side, amounts in (container.get("resources") or {}).items():
        for name in ("memory", "ephemeral-storage") if side != "claims" else ():
            with suppress(KeyError, TypeError, ValueError):  # Validation reports those.
                text = str(amounts[name])
                if 0 < (size := parse_quantity(text)) < _LEAST_BYTES:
                    number = text.rstrip("mkKi")
                    yield Mistake(
                        (*path, "resources", side, name),
                        f"{text} is {size.normalize():f} bytes; write {number}Mi or {number}Gi",
                    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
