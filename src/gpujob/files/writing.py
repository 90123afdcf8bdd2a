"""Writes YAML that kubectl, and any other reader, takes to mean the same.

PyYAML's writer would leave `y` and `1e3` bare, and is too slow for a job of thousands of pods.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gpujob.api.model import Object
from gpujob.files.scalars import resolve

_PRINTABLE = " -~\xa1-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff"
_UNPRINTABLE = re.compile(f"[^{_PRINTABLE}]")
# Text that needs no quotes. Of words that start like a number, only quantities and options are text
# to every reader.
_PLAIN = re.compile(r"(?:[A-Za-z/$_]|--?[A-Za-z])(?:(?!: | #)[ -~])*+(?<![: ])|[0-9]+[kmKMGTP]i?")
_BLOCK = re.compile(f"(?![ \t\n])[\t\n{_PRINTABLE}]*+(?<!\n\n)")
_MAX_SIMPLE_KEY = 1000  # A parser looks only 1024 characters ahead for the colon.


def to_yaml(document: Object) -> str:
    return "".join(_mapping(document, "", ""))


def _mapping(fields: Object, lead: str, indent: str) -> Iterator[str]:
    """Yield the lines of a mapping in YAML's block style.

    `lead` starts the first line in place of `indent`, and holds the dashes of a list.
    """
    for name, value in fields.items():
        key = _text(name)
        if len(key) > _MAX_SIMPLE_KEY:
            key = f"? {key}\n{indent}"
        if value and isinstance(value, dict):
            yield f"{lead}{key}:\n"
            yield from _mapping(value, f"{indent}  ", f"{indent}  ")
        elif value and isinstance(value, list | tuple):
            yield f"{lead}{key}:\n"
            yield from _sequence(value, indent, indent)
        else:
            yield f"{lead}{key}: {_leaf(value, indent)}\n"
        lead = indent


def _sequence(items: list[Any] | tuple[Any, ...], lead: str, indent: str) -> Iterator[str]:
    for item in items:
        if item and isinstance(item, dict):
            yield from _mapping(item, f"{lead}- ", f"{indent}  ")
        elif item and isinstance(item, list | tuple):
            yield from _sequence(item, f"{lead}- ", f"{indent}  ")
        else:
            yield f"{lead}- {_leaf(item, indent)}\n"
        lead = indent


def _leaf(value: object, indent: str) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if "\n" not in value or not _BLOCK.fullmatch(value):
        return _text(value)
    lines = (line and f"{indent}  {line}" for line in value.removesuffix("\n").split("\n"))
    return "\n".join(["|" if value.endswith("\n") else "|-", *lines])


@lru_cache(maxsize=1024)  # A job's pods differ in very few words.
def _text(text: str) -> str:
    if _PLAIN.fullmatch(text) and isinstance(resolve(text), str):
        return str(text)
    quoted = json.dumps(text, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
