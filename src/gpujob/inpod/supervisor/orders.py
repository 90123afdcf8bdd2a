"""Reads the controller's orders, and works out what they ask to be run."""

from __future__ import annotations

import asyncio
import copy
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from .processes import LIBC
from .protocol import Message

_IN_MOVED_TO = 0x80  # A kubelet changes a volume by a rename.
_POLL_SECONDS = 0.1
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def watch(path: Path, heard: Callable[[Message], None]) -> None:
    """Call `heard` with the present order, and again whenever it may have changed."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(OSError, ValueError):  # Someone has spoilt it. The last one stands.
            heard(json.loads(path.read_bytes()))

    def notified() -> None:
        os.read(events, 65536)
        read()

    def poll() -> None:
        loop.call_later(_POLL_SECONDS, poll)
        read()

    events = LIBC.inotify_init1(os.O_CLOEXEC)
    if events >= 0 and LIBC.inotify_add_watch(events, bytes(path.parent), _IN_MOVED_TO) >= 0:
        loop.add_reader(events, notified)
        read()
    else:  # A node allows each user only so many.
        poll()


class Invocation:
    """The command and variables that a new pod would get, from those that this pod got."""

    def __init__(self, command: list[str], env: Mapping[str, str], first: Message) -> None:
        self._command = command
        self._env = dict(env)
        self._first = self._resolve(first)

    def of(self, order: Message) -> tuple[list[str], dict[str, str]]:
        """The command and variables for an order's attempt.

        Only differences from the first order are applied, so what a wrapper changed stays changed.
        """
        (first_command, first), (command, wanted) = self._first, self._resolve(order)
        env = {k: v for k, v in self._env.items() if k in wanted or k not in first}
        env.update({k: v for k, v in wanted.items() if first.get(k) != v})
        return self._command if command == first_command else command, env

    def starting_from(self, command: list[str], env: Mapping[str, str]) -> Invocation:
        """The same for what the pod had at an earlier step. Its first order is not read again."""
        earlier = copy.copy(self)
        earlier._command, earlier._env = command, dict(env)
        return earlier

    def _resolve(self, order: Message) -> tuple[list[str], dict[str, str]]:
        values: dict[str, str] = {}

        def value_of(match: re.Match[str]) -> str:
            name = match[1]
            return "$" if name is None else values.get(name, self._env.get(name, match[0]))

        for name, path in order.get("files", {}).items():
            with suppress(OSError):
                values[name] = Path(path).read_text()
        for name, text in order.get("env", ()):
            # One that refers to itself was resolved by the kubelet, from what we cannot see.
            if f"$({name})" not in text:
                values[name] = _REFERENCE.sub(value_of, text)
        return [_REFERENCE.sub(value_of, word) for word in order.get("command", ())], values
