"""From parser events to values that remember their lines."""

import base64
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from gpujob.api.model import Mistake
from gpujob.api.validation.document import Path
from gpujob.files import syntax
from gpujob.files.errors import Unreadable
from gpujob.files.limits import MAX_ALIAS_BYTES, MAX_DEPTH, MAX_VALUES, MIB, TOO_DEEP, VALUE_BYTES
from gpujob.files.scalars import Scalar, resolve

_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, list[type]] = {
    "int": [int],
    "float": [int, float],
    "bool": [bool],
    "null": [type(None)],
}


@dataclass(slots=True)
class YamlNode:
    """A value as JSON has it. Aliases share their anchor's value, so it must not be changed."""

    value: Any
    line: int  # Of its key, if it has one.
    size: int = VALUE_BYTES  # With aliases expanded, like the height.
    height: int = 0
    children: dict[str | int, "YamlNode"] = field(default_factory=dict)

    def line_of(self, path: Path) -> int:
        """The line of a field or, if it is missing, of the nearest one that should hold it."""
        node = self
        for step in path:
            if step not in node.children:
                break
            node = node.children[step]
        return node.line


@dataclass(frozen=True, slots=True)
class Document:
    root: YamlNode
    mistakes: list[tuple[int, Mistake]]
    """Mistakes that the parsed value no longer shows, such as a repeated key, with their lines."""


def documents(text: str) -> Iterator[Document]:
    """Parse the text's documents, leaving out empty ones. Raises `Unreadable`."""
    return _Builder(syntax.events(text)).documents()


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, YamlNode] = {}
        self._mistakes: list[tuple[int, Mistake]] = []
        self._values = 0
        self._aliased_bytes = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors, self._mistakes = {}, []
                root = self._node(event, ())
                if root.value is not None:
                    yield Document(root, self._mistakes)

    def _node(self, event: yaml.NodeEvent, path: Path) -> YamlNode:
        line = event.start_mark.line + 1 if event.start_mark else 1
        _check_depth(len(path), line)
        self._values += 1
        if self._values > MAX_VALUES:
            raise Unreadable(line, f"more values than the limit of {MAX_VALUES:,}")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, path)
        if isinstance(event, yaml.ScalarEvent):
            node = YamlNode(_scalar(event, line), line, VALUE_BYTES + len(event.value))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, path)
        else:
            node = self._mapping(line, path)
        if event.anchor:
            self._anchors[event.anchor] = replace(node)
        return node

    def _alias(self, anchor: str, line: int, path: Path) -> YamlNode:
        if not (node := self._anchors.get(anchor)):
            message = f"*{anchor} needs a whole &{anchor} before it, in the same document"
            raise Unreadable(line, f"{message}; if it is text, put it in quotes")
        _check_depth(len(path) + node.height, line)
        self._aliased_bytes += node.size
        if self._aliased_bytes > MAX_ALIAS_BYTES:
            raise Unreadable(line, f"aliases expand past the limit of {MAX_ALIAS_BYTES // MIB} MiB")
        return replace(node, line=line)

    def _entries(self) -> Iterator[yaml.NodeEvent]:
        """The first event of each value, up to the end of the collection that is being read."""
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def _sequence(self, line: int, path: Path) -> YamlNode:
        items = [self._node(event, (*path, i)) for i, event in enumerate(self._entries())]
        return _collection([item.value for item in items], line, dict(enumerate(items)))

    def _mapping(self, line: int, path: Path) -> YamlNode:
        fields: dict[str | int, YamlNode] = {}
        written: dict[str, int] = {}
        entries = self._entries()
        for event in entries:
            key = self._node(event, (*path, "?"))
            name = _key_text(key)
            node = self._node(next(entries), (*path, name))
            node.line = key.line
            if name == "<<" and isinstance(event, yaml.ScalarEvent) and event.implicit[0]:
                # For kubectl, unlike the YAML standard, a merge overrides the keys above it.
                fields |= _merged(node)
                continue
            if name in written:
                message = f"repeated key, first given on line {written[name]}"
                self._mistakes.append((key.line, Mistake((*path, name), message)))
            written.setdefault(name, key.line)
            fields[name] = node
        mapping = _collection({name: node.value for name, node in fields.items()}, line, fields)
        mapping.size += sum(len(str(name)) for name in fields)
        return mapping


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(line, TOO_DEEP)


def _collection(value: object, line: int, children: dict[str | int, YamlNode]) -> YamlNode:
    size = VALUE_BYTES + sum(child.size for child in children.values())
    height = max((child.height + 1 for child in children.values()), default=0)
    return YamlNode(value, line, size, height, children)


def _merged(node: YamlNode) -> dict[str | int, YamlNode]:
    sources = list(node.children.values()) if isinstance(node.value, list) else [node]
    if not all(isinstance(source.value, dict) for source in sources):
        raise Unreadable(node.line, "<< merges a mapping or a list of mappings")
    return {name: child for source in sources[::-1] for name, child in source.children.items()}


def _key_text(key: YamlNode) -> str:
    if isinstance(key.value, dict):
        raise Unreadable(key.line, "a key must be text; is this a template that was not filled in?")
    if key.value is None or isinstance(key.value, list):
        raise Unreadable(key.line, "a key must be text; put it in quotes")
    return key.value if isinstance(key.value, str) else json.dumps(key.value)


def _scalar(event: yaml.ScalarEvent, line: int) -> Scalar:
    text: str = event.value
    if not text.isascii():  # An escape may be half of a pair. Alone it is replaced, as in Go.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    tag = (event.tag or "").removeprefix(_STANDARD_TAG)
    if tag == "binary":
        try:
            return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
        except ValueError:
            raise Unreadable(line, "!!binary needs base64") from None
    if tag not in _TAGGED_TYPES and (tag or not event.implicit[0]):
        return text
    value = resolve(text)
    if tag and type(value) not in _TAGGED_TYPES[tag]:
        raise Unreadable(line, f"the value does not fit its tag, !!{tag}")
    if isinstance(value, float) and not math.isfinite(value):
        raise Unreadable(line, f"{text} is not a number that JSON can hold; put it in quotes")
    return value
