"""How a job's supervisors hear of each other: each tells the hub its state.

They decide nothing. The hub passes failures on to the controller, and holds an attempt that the
controller has ordered until every pod has ended the one before.
"""

from __future__ import annotations

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress

from . import protocol
from .protocol import Message

_GREETING_SECONDS = 5
_LONGEST_LINE = 4096
_FIRST_RETRY, _LONGEST_RETRY = 0.02, 1.0
_FIRST_REPEAT, _LONGEST_REPEAT = 2.0, 8.0
_FAILURES_IN_A_LINE = 32
_BATCH_SECONDS = 0.02
_DEAD_PEER_SECONDS = 10


def log(line: str) -> None:
    """To standard error, so that it follows a traceback."""
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))


class Link(ABC):
    """One supervisor's tie to the others."""

    def __init__(self, key: bytes, changed: Callable[[], None]) -> None:
        self.released = -1  # The latest attempt that may begin.
        self.was_connected = False
        self.hub_has_left = False
        self._key = key
        self._changed = changed

    @abstractmethod
    async def run(self) -> None: ...

    @abstractmethod
    def tell(self, state: Message) -> None:
        """`attempt` is one that this pod was ordered to run, with nothing earlier left in it."""

    def follow(self, order: Message) -> None:  # noqa: B027
        """Only the hub has a use for orders."""

    def leave(self) -> None:  # noqa: B027
        """Only the hub is missed."""

    def _send(self, writer: asyncio.StreamWriter, message: Message) -> None:
        writer.write(f"{protocol.signed(message, self._key)}\n".encode())

    async def _receive(self, reader: asyncio.StreamReader) -> Message | None:
        return protocol.verified((await reader.readline()).decode(errors="replace"), self._key)


class Member(Link):
    def __init__(self, key: bytes, changed: Callable[[], None], host: str, port: int) -> None:
        super().__init__(key, changed)
        self._address = host, port
        self._state: Message = {"attempt": -1}
        self._writer: asyncio.StreamWriter | None = None

    def tell(self, state: Message) -> None:
        self._state = state
        if self._writer:
            self._send(self._writer, state)

    async def run(self) -> None:
        pause = _FIRST_RETRY
        while True:
            with suppress(OSError, ValueError, asyncio.TimeoutError):
                connecting = asyncio.open_connection(*self._address, limit=_LONGEST_LINE)
                reader, self._writer = await asyncio.wait_for(connecting, _GREETING_SECONDS)
                with closing(self._writer):
                    _notice_silence(self._writer)
                    self.tell(self._state)
                    while message := await self._receive(reader):
                        self.was_connected, pause = True, _FIRST_RETRY
                        self.released = max(self.released, message["attempt"])
                        self.hub_has_left = message.get("left", False)
                        self._changed()
            self._writer = None
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_RETRY)


class Hub(Link):
    def __init__(self, key: bytes, changed: Callable[[], None], host: str, port: int) -> None:
        super().__init__(key, changed)
        self.was_connected = True
        self._address = host or None, port
        self._order: Message = {"attempt": -1, "step": protocol.HOLD}
        self._states: dict[asyncio.StreamWriter | None, Message] = {}  # Its own is under None.
        self._absent: set[tuple[str, int]] = set()
        self._news = asyncio.Event()

    def tell(self, state: Message) -> None:
        self._note(None, state)

    def follow(self, order: Message) -> None:
        self._order = order
        self._absent = {(task, i) for task, size in order.get("gather", ()) for i in range(size)}
        for writer, state in list(self._states.items()):
            self._note(writer, state)
        self._release_if_all_are_here()

    def leave(self) -> None:
        self._broadcast({"attempt": self.released, "left": True})

    async def run(self) -> None:
        try:
            await asyncio.start_server(
                self._serve, *self._address, limit=_LONGEST_LINE, backlog=socket.SOMAXCONN
            )
        except OSError as error:
            log(f"gpujob: the other pods cannot restart in place: {error}")
        await self._keep_reporting()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = (OSError, ValueError, asyncio.TimeoutError, asyncio.CancelledError)
        with closing(writer), suppress(*ends):
            state = await asyncio.wait_for(self._receive(reader), _GREETING_SECONDS)
            if state:
                _notice_silence(writer)
                self._send(writer, {"attempt": self.released})
            while state:
                self._note(writer, state)
                state = await self._receive(reader)
        self._states.pop(writer, None)

    def _note(self, writer: asyncio.StreamWriter | None, state: Message) -> None:
        self._states.pop(writer, None)  # So that failures stay in the order of their arrival.
        self._states[writer] = state
        if state["attempt"] == self._order["attempt"] and "task" in state:
            self._absent.discard((state["task"], state["index"]))
            self._release_if_all_are_here()
        if "failure" in state:
            self._news.set()

    def _release_if_all_are_here(self) -> None:
        attempt = self._order["attempt"]
        if self._order["step"] == protocol.RUN and not self._absent and self.released < attempt:
            self.released = attempt
            self._broadcast({"attempt": attempt})
            self._changed()
            self._news.set()

    def _broadcast(self, message: Message) -> None:
        for writer in filter(None, self._states):
            self._send(writer, message)

    async def _keep_reporting(self) -> None:
        """What the controller has not answered is said again: it may have been away."""
        said: set[tuple[int, str]] = set()
        pause: float | None = None
        while True:
            try:
                await asyncio.wait_for(self._news.wait(), pause)
                pause = _FIRST_REPEAT
            except asyncio.TimeoutError:
                said.clear()
                pause = min((pause or 0) * 2, _LONGEST_REPEAT)
            self._news.clear()
            if not self._report(said):
                said.clear()
                pause = None
            await asyncio.sleep(_BATCH_SECONDS)

    def _report(self, said: set[tuple[int, str]]) -> bool:
        """Log what is not among `said`, and say whether anything awaits an answer."""
        attempt = self._order["attempt"]
        failures = [
            state["failure"]
            for state in self._states.values()
            if state["attempt"] == attempt and "failure" in state
        ]
        has_begun = bool(self._order.get("gather")) and self.released == attempt
        if has_begun and (attempt, "") not in said:
            log(protocol.signed({"attempt": attempt, "failures": []}, self._key))
        fresh = [failure for failure in failures if (attempt, failure["uid"]) not in said]
        for first in range(0, len(fresh), _FAILURES_IN_A_LINE):
            some = fresh[first : first + _FAILURES_IN_A_LINE]
            log(protocol.signed({"attempt": attempt, "failures": some}, self._key))
        said.update((attempt, failure["uid"]) for failure in fresh)
        if has_begun:
            said.add((attempt, ""))
        return has_begun or bool(failures)


def _notice_silence(writer: asyncio.StreamWriter) -> None:
    """A node that dies closes no connection."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _DEAD_PEER_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_PEER_SECONDS * 2000)
