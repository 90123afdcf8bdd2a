"""What the hub and the other supervisors share: signed messages, and answering the controller.

Neither decides anything. They report failures and silent pods to the controller, and give a pod up
only when it says so. `protocol.py` lists the messages.
"""

from __future__ import annotations

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from . import protocol
from .protocol import Message
from .snapshots import Snapshots

GREETING_SECONDS = 5
_ENTRIES_IN_A_REPORT = 32
_BATCH_SECONDS = 0.02


def log(line: str) -> None:
    """Write to standard error, so that the line follows a traceback."""
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))


class Timing(NamedTuple):
    """The waits that follow from `peerTimeout`, in seconds.

    Silence is counted in steps of a supervisor's own loop, and not read from a clock. So one that
    was starved or suspended does not blame its peers for that time.
    """

    timeout: float

    @property
    def step(self) -> float:
        return min(self.timeout / 10, 0.5)

    @property
    def overdue(self) -> float:
        """The silence after which a connection is suspect."""
        return min(self.timeout / 2, 1)

    @property
    def fenced(self) -> float:
        """The silence after which the other side's lease has ended, with time for it to pause."""
        return self.timeout + 0.5

    @property
    def lost(self) -> float:
        """The silence that is reported. It allows for reconnecting after a shorter outage."""
        return self.timeout + 1


class Own(NamedTuple):
    """What a link needs of its own supervisor."""

    uid: str
    key: bytes
    timing: Timing
    changed: Callable[[], None]
    """Called when one of the link's public fields has changed."""
    run_until: Callable[[float], None]
    """Sets the end of the pod's lease."""
    snapshots: Snapshots


class Link(ABC):
    """One supervisor's tie to the others, for as long as the job has the same hub."""

    def __init__(self, own: Own) -> None:
        self.released = -1  # The latest attempt that may begin.
        self.is_connected = False  # To the hub.
        self.was_connected = False
        self.is_unheard = False  # Whether the hub can pass no failure on to the controller.
        self.hub_address: tuple[str, int] | None = None  # Where the hub is, unless it is this pod.
        self._own = own
        self._is_terminating = False
        self._news = asyncio.Event()  # Set when there may be something to report.
        # For each of the controller's connections, the entries that it has been sent.
        self._controllers: dict[asyncio.StreamWriter, set[tuple[str, str]]] = {}
        self._writers: set[asyncio.StreamWriter] = set()  # All that have connected to this pod.

    @abstractmethod
    async def run(self) -> None:
        """Keep in touch until cancelled."""

    @abstractmethod
    def tell(self, state: Message) -> None:
        """Replace this pod's state."""

    @abstractmethod
    def follow(self, order: Message) -> None:
        """Take note of the controller's latest order."""

    @abstractmethod
    def leave(self, how: str) -> None:
        """Say goodbye, so that nobody waits for this pod. `protocol.py` has the ways to leave."""

    def terminate(self) -> None:
        """Take note that the pod is being stopped.

        The controller may no longer say which pods have died, so from now on one that hangs up
        does not cost the others their time to save.
        """
        self._is_terminating = True

    @abstractmethod
    def _summary(self) -> Message:
        """The part of a report that each repeats."""

    @abstractmethod
    def _entries(self) -> Iterator[tuple[str, Message]]:
        """Each entry for the lists of a report, with its list's name."""

    @abstractmethod
    def _obey(self, question: Message) -> None:
        """Do what the controller asks for beside an answer."""

    def _send(self, writer: asyncio.StreamWriter, message: Message) -> None:
        if not writer.is_closing():  # asyncio would complain of it in the user's log.
            writer.write(f"{protocol.signed(message, self._own.key)}\n".encode())

    async def _receive(self, reader: asyncio.StreamReader) -> Message | None:
        """The next message, or None if the other side has hung up or lacks the key."""
        return protocol.verified((await reader.readline()).decode(errors="replace"), self._own.key)

    async def _listen(
        self,
        host: str,
        port: int,
        converse: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
    ) -> None:
        """Take connections, and send the controller the news. Raises OSError for a taken port."""

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._writers.add(writer)
            ends = (OSError, ValueError, asyncio.TimeoutError, asyncio.CancelledError)
            with closing(writer), suppress(*ends):
                await converse(reader, writer)
            self._writers.discard(writer)
            self._controllers.pop(writer, None)

        server = await asyncio.start_server(
            serve, host or None, port, limit=protocol.LONGEST_LINE, backlog=socket.SOMAXCONN
        )
        try:
            while True:
                await self._news.wait()
                self._news.clear()
                self._report_to_all()
                await asyncio.sleep(_BATCH_SECONDS)
        finally:
            server.close()
            for writer in self._writers:
                writer.close()

    def _answer(self, writer: asyncio.StreamWriter, question: Message) -> None:
        self._obey(question)
        self._report(writer, answer=question["question"])

    def _report_to_all(self) -> None:
        for writer in self._controllers:
            self._report(writer)

    def _report(self, writer: asyncio.StreamWriter, **more: int) -> None:
        """Send the controller what it has not had on this connection."""
        summary, sent = self._summary(), self._controllers.get(writer, ())
        attempt = summary["attempt"]
        entries = {(kind, f"{attempt} {entry['uid']}"): entry for kind, entry in self._entries()}
        fresh = [key for key in entries if key not in sent]
        self._controllers[writer] = set(entries)
        for first in range(0, len(fresh), _ENTRIES_IN_A_REPORT):
            lists: Message = {}
            for key in fresh[first : first + _ENTRIES_IN_A_REPORT]:
                lists.setdefault(key[0], []).append(entries[key])
            self._send(writer, {**summary, **lists})
        if more or not fresh:
            self._send(writer, {**summary, **more})
