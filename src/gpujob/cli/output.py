"""Prints objects in kubectl's formats, each as soon as it is made."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import gpujob

Object = dict[str, Any]


def print_objects(objects: Iterable[Object], output: str) -> None:
    """`output` is yaml, json or name. In json, anything but one object is a List."""
    formats = {"yaml": _yaml, "json": _json, "name": _names}
    sys.stdout.flush()
    for text in formats[output](iter(objects)):
        sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.
    sys.stdout.buffer.flush()


def print_data(results: Iterable[object], output: str) -> None:
    """As `print_objects`, for what the SDK returns."""
    from msgspec import json

    print_objects((json.decode(json.encode(result)) for result in results), output)


def _yaml(objects: Iterator[Object]) -> Iterator[str]:
    for position, item in enumerate(objects):
        yield ("---\n" if position else "") + gpujob.to_yaml(item)


def _json(objects: Iterator[Object]) -> Iterator[str]:
    from msgspec import json

    def text(item: Object) -> str:
        return json.format(json.encode(item), indent=4).decode()

    first = list(islice(objects, 2))
    if len(first) == 1:
        yield text(first[0]) + "\n"
        return
    yield '{\n    "apiVersion": "v1",\n    "kind": "List",\n    "items": ['
    for position, item in enumerate(chain(first, objects)):
        yield ("," if position else "") + f"\n{text(item)}".replace("\n", "\n        ")
    yield "\n    ]\n}\n" if first else "]\n}\n"


def _names(objects: Iterator[Object]) -> Iterator[str]:
    for item in objects:
        group = item["apiVersion"].rpartition("/")[0]
        kind = f"{item['kind'].lower()}.{group}".removesuffix(".")
        metadata = item["metadata"]
        yield f"{kind}/{metadata.get('name') or metadata['generateName']}\n"
