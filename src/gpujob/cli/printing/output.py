"""Prints objects in kubectl's formats, each as soon as it is made."""

import sys
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

import gpujob

Object = dict[str, Any]

_LIST: Object = {"apiVersion": "v1", "kind": "List"}
_JSON_OPENING = '{\n    "apiVersion": "v1",\n    "kind": "List",\n    "items": ['


def print_objects(objects: Iterable[Object], output: str) -> None:
    """Print objects as yaml, json or name. In json, anything but one object is a List."""
    sys.stdout.flush()
    objects = iter(objects)
    if output != "json":
        for position, item in enumerate(objects):
            _write(
                _name(item) if output == "name" else "---\n" * bool(position) + gpujob.to_yaml(item)
            )
    elif len(first := list(islice(objects, 2))) == 1:
        _write(_json(first[0]) + "\n")
    else:
        printer = ListPrinter(output)
        for item in chain(first, objects):
            printer.add(item)
        printer.finish()
    sys.stdout.buffer.flush()


def print_data(results: Iterable[object], output: str) -> None:
    """As `print_objects`, for what the SDK returns."""
    from msgspec import json

    print_objects((json.decode(json.encode(result)) for result in results), output)


class ListPrinter:
    """One List, in yaml, json or name, of objects that come one by one."""

    def __init__(self, output: str) -> None:
        self._output = output
        self._is_empty = True

    def add(self, item: Object) -> None:
        if self._output == "name":
            _write(_name(item))
        elif self._output == "json":
            lead = _JSON_OPENING if self._is_empty else ","
            _write(lead + f"\n{_json(item)}".replace("\n", "\n        "))
        elif self._is_empty:
            _write(gpujob.to_yaml(_LIST | {"items": [item]}))
        else:
            _write(gpujob.to_yaml({"items": [item]}).removeprefix("items:\n"))
        self._is_empty = False

    def finish(self) -> None:
        if self._output == "json":
            _write(_JSON_OPENING + "]\n}\n" if self._is_empty else "\n    ]\n}\n")
        elif self._output == "yaml" and self._is_empty:
            _write(gpujob.to_yaml(_LIST | {"items": []}))
        sys.stdout.buffer.flush()


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.


def _json(item: Object) -> str:
    from msgspec import json

    return json.format(json.encode(item), indent=4).decode()


def qualified_name(api_version: str, kind: str, name: str) -> str:
    """As kubectl prints a name, such as `gpujob.gpucloud.dev/train`."""
    group = api_version.rpartition("/")[0]
    return f"{kind.lower()}.{group}".removesuffix(".") + f"/{name}"


def _name(item: Object) -> str:
    name = item["metadata"].get("name") or item["metadata"]["generateName"]
    return qualified_name(item["apiVersion"], item["kind"], name) + "\n"
