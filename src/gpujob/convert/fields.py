"""Reads another controller's job so that no field can be lost in silence.

A converter takes each field, drops it with a warning, or refuses it. Whatever it never asked for
is refused as unknown.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpujob.api.model import Mistake, Object
from gpujob.api.validation.document import Path, check, suggestion, without_nulls
from gpujob.plugins.kubeflow import PROCESSES

TEXT: Object = {"type": "string"}
WORDS: Object = {"type": "array", "items": TEXT}
FLAG: Object = {"type": "boolean"}
COUNT: Object = {"type": "integer", "format": "int32", "minimum": 0}
POSITIVE: Object = COUNT | {"minimum": 1}
ANYTHING: Object = {}
MAPPING: Object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def one_of(*choices: str) -> Object:
    return {"type": "string", "enum": choices}


@dataclass
class Findings:
    """What one conversion has to say, and every mapping that it opened."""

    mistakes: list[Mistake] = field(default_factory=list)
    warnings: list[Mistake] = field(default_factory=list)
    opened: list["Fields"] = field(default_factory=list)

    def all_mistakes(self) -> list[Mistake]:
        unknown = (mistake for fields in self.opened for mistake in fields.unknown())
        return list(dict.fromkeys([*self.mistakes, *unknown]))


class Fields:
    """One mapping of the original. It is false if it is absent or empty."""

    def __init__(self, value: Object, path: Path, findings: Findings) -> None:
        self._value = {name: item for name, item in value.items() if item is not None}
        self._known: set[str] = set()
        self.path = path
        self.findings = findings
        findings.opened.append(self)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._value)

    def take(
        self, name: str, schema: Object, default: Any = None, *, required: bool = False
    ) -> Any:
        """A copy of the value, or the default if it is absent or has been refused."""
        self._known.add(name)
        if name not in self._value:
            if required:
                self.refuse(name, "required")
            return default
        value = without_nulls(self._value[name], schema)
        if value == "" and "enum" in schema and not required:  # Go's way to leave a field out.
            return default
        mistakes = list(check(value, schema, (*self.path, name)))
        self.findings.mistakes += mistakes
        return default if mistakes else value

    def processes(self, name: str) -> str | None:
        """torchrun's processes for each node, which is a number or a word."""
        value = self.take(name, {"x-kubernetes-int-or-string": True})
        if value is None or re.fullmatch(PROCESSES, str(value)):
            return None if value is None else str(value)
        self.refuse(name, "must be auto, cpu, gpu or a number")
        return None

    def child(self, name: str, *, required: bool = False) -> "Fields":
        value = self.take(name, MAPPING, required=required)
        # A missing mapping gets findings that nobody reads, so that what it lacks is no further
        # mistake.
        return Fields(
            value or {}, (*self.path, name), Findings() if value is None else self.findings
        )

    def children(self, name: str, *, most: int = 100, required: bool = False) -> list["Fields"]:
        schema = {"type": "array", "items": MAPPING, "maxItems": most}
        items = self.take(
            name, schema | ({"minItems": 1} if required else {}), [], required=required
        )
        return [Fields(item, (*self.path, name, n), self.findings) for n, item in enumerate(items)]

    def drop(self, name: str, why: str, *, unless: tuple[object, ...] = ()) -> None:
        """Warn of a field, unless it is empty or has a value that changes nothing."""
        if self.take(name, ANYTHING) not in (None, "", {}, [], *unless):
            self.warn(name, f"dropped: {why}")

    def forbid(self, name: str, why: str) -> None:
        """Refuse a field without which the job would be wrong."""
        if self.take(name, ANYTHING) not in (None, []):
            self.refuse(name, why)

    def warn(self, name: str, message: str) -> None:
        self.findings.warnings.append(Mistake((*self.path, name), message))

    def refuse(self, name: str, message: str) -> None:
        self._known.add(name)
        self.findings.mistakes.append(Mistake((*self.path, name), message))

    def unknown(self) -> Iterator[Mistake]:
        for name in self._value:
            if name not in self._known:
                yield Mistake.unknown_field((*self.path, name), suggestion(name, self._known))
