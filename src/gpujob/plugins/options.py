"""A plugin's arguments, read in Go's flag syntax into typed options."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec

from gpujob.api.model import Mistake, Object
from gpujob.api.validation.document import check, suggestion


class Options(msgspec.Struct, frozen=True, rename="kebab"):
    """A field for each argument, with a default: `wait_time: int = 5` takes `--wait-time=9`.

    A field is a `str`, `int`, `bool` or `Literal`, or a tuple of one of them if the argument may
    be repeated. Limits given with `msgspec.Meta` are checked.
    """


Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
TaskName = Annotated[str, msgspec.Meta(extra_json_schema={"format": "task"})]
"""An option that names a task.

Only the default may name a task that the job lacks: any other such name is a slip.
"""

_FLAG = re.compile(r"--?(?P<name>\w[\w.-]{0,62})(=(?P<value>.*))?", re.DOTALL | re.ASCII)
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
# Go would read a leading zero as octal, which nobody means by a port.
_SPELLINGS = {"boolean": "true or false", "integer": "a whole number with no leading zero"}


class Arguments:
    """Gathers lists of arguments. As in Go, the last value given for a name wins."""

    def __init__(self, kind: type[Options], tasks: Collection[str]) -> None:
        self._kind = kind
        self._tasks = tasks
        self._schemas = _schemas(kind)
        self._values: Object = {}

    def read(self, arguments: Sequence[str]) -> list[Mistake]:
        """Take in what is right, and return the rest, each with its position as its path."""
        mistakes = []
        rest = deque(enumerate(arguments))
        while rest:
            position, argument = rest.popleft()
            mistakes += [Mistake((position,), problem) for problem in self._take(argument, rest)]
        return mistakes

    def options(self) -> Options:
        return msgspec.convert(self._values, self._kind)

    def _take(self, argument: str, rest: deque[tuple[int, str]]) -> Iterator[str]:
        # Text that belongs to no known argument is never quoted: it may be a misplaced key.
        if not (flag := _FLAG.fullmatch(argument)):
            yield "must be of the form --name=value"
            return
        name, text = flag["name"], flag["value"]
        if name not in self._schemas:
            if text is None and rest and not _FLAG.fullmatch(rest[0][1]):
                rest.popleft()  # Its value, which is not a second mistake.
            yield f"unknown argument --{name}{self._alternatives(name)}"
        elif text is not None:
            yield from self._store(name, text)
        elif self._schemas[name].get("type") == "boolean":
            self._values[name] = True
        elif rest:
            yield from self._store(name, rest.popleft()[1])
        else:
            yield f"--{name} needs a value"

    def _alternatives(self, name: str) -> str:
        known = [f"--{other}" for other in self._schemas]
        return suggestion(f"--{name}", known) or f"; the plugin takes {', '.join(known) or 'none'}"

    def _store(self, name: str, text: str) -> Iterator[str]:
        field = self._schemas[name]
        schema = field.get("items", field)
        value = _typed(text, schema["type"])
        if problems := list(self._problems(value, schema)):
            yield from (f"--{name}: {problem}" for problem in problems)
        elif field is schema:
            self._values[name] = value
        else:
            self._values.setdefault(name, []).append(value)

    def _problems(self, value: Any, schema: Object) -> Iterator[str]:
        if isinstance(value, str) and schema["type"] != "string":
            yield f"must be {_SPELLINGS[schema['type']]}, not {value[:63]!r}"
            return
        yield from (mistake.message for mistake in check(value, schema))
        if schema.get("format") == "task" and value not in (*self._tasks, schema.get("default")):
            yield f"the job has no task {value[:63]!r}{suggestion(value, self._tasks)}"


@cache
def _schemas(kind: type[Options]) -> dict[str, Object]:
    (reference,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")
    fields: dict[str, Object] = definitions[reference["$ref"]]["properties"]
    for name, field in fields.items():
        schema = field.get("items", field)
        if all(isinstance(choice, str) for choice in schema.get("enum", [None])):
            schema["type"] = "string"
        if schema.get("type") not in ("string", "integer", "boolean"):
            raise TypeError(f"the argument --{name} is not text, a whole number or a boolean")
    return fields


def _typed(text: str, type_name: str) -> str | int | bool:
    """The value that the text spells, or the text itself if it spells none."""
    if type_name == "boolean":
        return _BOOLEANS.get(text, text)
    if type_name == "integer":
        with suppress(ValueError):
            return int(text, 0)
    return text
