"""How a job's supervisors hear of each other, and how the controller hears of them.

Each supervisor tells the hub its state. The hub decides nothing: it reports failures to the
controller, and holds an ordered attempt back until every pod has ended the one before.
`protocol.py` lists the messages.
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
_FIRST_RETRY, _LONGEST_RETRY = 0.02, 1.0
_ENTRIES_IN_A_REPORT = 32
_BATCH_SECONDS = 0.02
_DEAD_PEER_SECONDS = 10
# How long the hub waits for the controller's first question, and for each later one.
_FIRST_QUESTION_SECONDS, _NEXT_QUESTION_SECONDS = 20, 300


def log(line: str) -> None:
    """Write to standard error, so that the line follows a traceback."""
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))


class Link(ABC):
    """One supervisor's tie to the others. It calls `changed` when one of its fields has."""

    def __init__(self, key: bytes, changed: Callable[[], None], host: str, port: int) -> None:
        self.released = -1  # The latest attempt that may begin.
        self.is_connected = False  # To the hub.
        self.was_connected = False
        self.is_unheard = False  # Whether the hub can pass no failure on to the controller.
        self._key = key
        self._changed = changed
        self._address = host or None, port

    @abstractmethod
    async def run(self) -> None:
        """Keep in touch until cancelled."""

    @abstractmethod
    def tell(self, state: Message) -> None:
        """Replace this pod's state."""

    def follow(self, order: Message) -> None:  # noqa: B027
        """Take note of the controller's latest order. Only the hub has a use for it."""

    def leave(self) -> None:  # noqa: B027
        """Say that this supervisor is about to exit. Only the hub is missed."""

    def _send(self, writer: asyncio.StreamWriter, message: Message) -> None:
        if not writer.is_closing():  # asyncio would complain of it in the user's log.
            writer.write(f"{protocol.signed(message, self._key)}\n".encode())

    async def _receive(self, reader: asyncio.StreamReader) -> Message | None:
        """The next message, or None if the other side has hung up or lacks the key."""
        return protocol.verified((await reader.readline()).decode(errors="replace"), self._key)


class Member(Link):
    """The link of any pod but the first. It connects to the hub, again and again if need be."""

    def __init__(self, key: bytes, changed: Callable[[], None], host: str, port: int) -> None:
        super().__init__(key, changed, host, port)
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
                await self._converse()
            self._writer = None
            if self.is_connected:
                self.is_connected, pause = False, _FIRST_RETRY
                self._changed()
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_RETRY)

    async def _converse(self) -> None:
        connecting = asyncio.open_connection(*self._address, limit=protocol.LONGEST_LINE)
        reader, self._writer = await asyncio.wait_for(connecting, _GREETING_SECONDS)
        with closing(self._writer):
            _notice_silence(self._writer)
            self.tell(self._state)
            while notice := await self._receive(reader):
                self.is_connected = self.was_connected = True
                self.released = max(self.released, notice["attempt"])
                self.is_unheard = notice.get("unheard", False)
                self._changed()


class Hub(Link):
    """The first pod. The other supervisors and the controller connect to it."""

    def __init__(self, key: bytes, changed: Callable[[], None], host: str, port: int) -> None:
        super().__init__(key, changed, host, port)
        self.is_connected = self.was_connected = True
        self._order: Message = {"attempt": -1, "step": protocol.HOLD}
        self._states: dict[asyncio.StreamWriter | None, Message] = {}  # Its own is under None.
        self._joined: set[tuple[str, int]] = set()  # Every pod that has ever connected.
        self._absent: set[tuple[str, int]] = set()  # Those that the ordered attempt waits for.
        # For each of the controller's connections, the entries that it has been sent.
        self._controllers: dict[asyncio.StreamWriter, set[tuple[str, int, str]]] = {}
        self._news = asyncio.Event()
        self._patience: asyncio.TimerHandle | None = None

    def tell(self, state: Message) -> None:
        self._note(None, state)

    def follow(self, order: Message) -> None:
        self._order = order
        self._count_absent()

    def leave(self) -> None:
        self._set_unheard(True)

    async def run(self) -> None:
        try:
            server = await asyncio.start_server(
                self._serve, *self._address, limit=protocol.LONGEST_LINE, backlog=socket.SOMAXCONN
            )
        except OSError:  # The port is taken. The controller finds that out, and says so.
            self._set_unheard(True)
            return
        self._await_controller(_FIRST_QUESTION_SECONDS)
        try:
            while True:
                await self._news.wait()
                self._news.clear()
                for writer in self._controllers:
                    self._report(writer)
                await asyncio.sleep(_BATCH_SECONDS)
        finally:
            server.close()
            for each in (*filter(None, self._states), *self._controllers):
                each.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = (OSError, ValueError, asyncio.TimeoutError, asyncio.CancelledError)
        with closing(writer), suppress(*ends):
            # The hub speaks first, so that whoever has reached another job's hub knows at once.
            self._notify(writer)
            message = await asyncio.wait_for(self._receive(reader), _GREETING_SECONDS)
            if message and "question" not in message:
                _notice_silence(writer)
                self._notify(writer)  # It has missed whatever was said since the greeting.
            while message:
                if "question" in message:
                    self._answer(writer, message["question"])
                else:
                    self._note(writer, message)
                message = await self._receive(reader)
        self._controllers.pop(writer, None)
        if self._states.pop(writer, None) and self.released < self._order["attempt"]:
            self._count_absent()  # A pod that was ready may have died.

    def _note(self, writer: asyncio.StreamWriter | None, state: Message) -> None:
        self._states.pop(writer, None)  # So that failures stay in the order of their arrival.
        self._states[writer] = state
        if "task" in state:
            self._joined.add((state["task"], state["index"]))
            if state["attempt"] == self._order["attempt"]:
                self._absent.discard((state["task"], state["index"]))
                self._release_if_all_are_ready()
        self._news.set()

    def _count_absent(self) -> None:
        attempt, sizes = self._order["attempt"], self._order.get("gather", ())
        self._absent = {(task, index) for task, size in sizes for index in range(size)} - {
            (state["task"], state["index"])
            for state in self._states.values()
            if state["attempt"] == attempt and "task" in state
        }
        self._release_if_all_are_ready()

    def _release_if_all_are_ready(self) -> None:
        attempt = self._order["attempt"]
        if self._order["step"] == protocol.RUN and not self._absent and self.released < attempt:
            self.released = attempt
            self._notify_all()
            self._news.set()

    def _set_unheard(self, is_unheard: bool) -> None:
        if is_unheard != self.is_unheard:
            self.is_unheard = is_unheard
            self._notify_all()

    def _notify_all(self) -> None:
        for writer in filter(None, self._states):
            self._notify(writer)
        self._changed()

    def _notify(self, writer: asyncio.StreamWriter) -> None:
        self._send(writer, {"attempt": self.released, "unheard": self.is_unheard})

    def _await_controller(self, seconds: float) -> None:
        """Start the timer after which failed pods stop waiting for a silent controller."""
        if self._patience:
            self._patience.cancel()
        self._patience = asyncio.get_running_loop().call_later(seconds, self._set_unheard, True)

    def _answer(self, writer: asyncio.StreamWriter, question: int) -> None:
        self._set_unheard(False)
        self._await_controller(_NEXT_QUESTION_SECONDS)
        self._report(writer, answer=question)

    def _report(self, writer: asyncio.StreamWriter, **more: int) -> None:
        """Send the controller what it has not had on this connection."""
        entries = {
            (kind, state["attempt"], state[field]["uid"]): state[field]
            for state in self._states.values()
            for field, kind in (("failure", "failures"), ("survivor", "survivors"))
            if field in state and (field == "survivor" or state["attempt"] == self.released)
        }
        fresh = [key for key in entries if key not in self._controllers.get(writer, ())]
        self._controllers[writer] = set(entries)
        summary = {"attempt": self.released, "joined": len(self._joined)}
        for first in range(0, len(fresh), _ENTRIES_IN_A_REPORT):
            lists: Message = {}
            for key in fresh[first : first + _ENTRIES_IN_A_REPORT]:
                lists.setdefault(key[0], []).append(entries[key])
            self._send(writer, {**summary, **lists})
        if more or not fresh:
            self._send(writer, {**summary, **more})


def _notice_silence(writer: asyncio.StreamWriter) -> None:
    """Turn TCP keepalives on, since a node that dies closes no connection."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _DEAD_PEER_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_PEER_SECONDS * 2000)
