"""How any supervisor but the hub keeps in touch with the hub and the controller.

It answers the hub's heartbeats, and tells the controller when they have stopped.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from . import protocol
from .peers import GREETING_SECONDS, Link, Own
from .protocol import Message

_FIRST_RETRY, _LONGEST_URGENT_RETRY, _LONGEST_RETRY = 0.02, 0.1, 1.0
# TCP's own retries back off, which would make a short outage look like a long one.
_URGENT_CONNECT_SECONDS, _CONNECT_SECONDS = 0.4, 1.0


class Member(Link):
    def __init__(self, own: Own, hub: tuple[str, int], listen_on: tuple[str, int]) -> None:
        super().__init__(own)
        self._hub_name, self._listen_on = hub, listen_on
        self._state: Message = {"attempt": -1}
        self._writer: asyncio.StreamWriter | None = None
        self._ordered = -1  # The attempt of the latest order.
        self._beat: Message | None = None  # The last heartbeat.
        self.hub_address: tuple[str, int] = hub  # That one's source, since DNS may be down.
        self._silence = 0.0  # Since this pod last answered a heartbeat.
        self._idle = 0.0  # Since anything came on the present connection.
        self._fenced: Message = {}  # The hub that this pod has given up, as a report names it.
        self._hub_left = ""  # How, if it has.
        self._has_hub_hung_up = False

    def tell(self, state: Message) -> None:
        self._state = state
        if self._writer:
            self._send(self._writer, {**state, "beat": time.monotonic()})

    def follow(self, order: Message) -> None:
        self._ordered = order["attempt"]

    def leave(self, how: str) -> None:
        if self._writer and self._beat and self.is_connected:
            self._send(self._writer, {"attempt": -1, "left": how})

    def terminate(self) -> None:
        super().terminate()
        self._go_free_if_hub_has_left()

    async def run(self) -> None:
        await asyncio.gather(
            self._stay_connected(), self._count_silence(), self._await_controller()
        )

    async def _stay_connected(self) -> None:
        pause = _FIRST_RETRY
        while True:
            with suppress(OSError, ValueError, asyncio.TimeoutError):
                await self._converse()
            has_dropped_it, self._writer = self._writer is None, None
            if self.is_connected:
                self.is_connected, pause = False, _FIRST_RETRY
                self._has_hub_hung_up = not has_dropped_it
                self._go_free_if_hub_has_left()
                self._own.changed()
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_URGENT_RETRY if self._is_urgent else _LONGEST_RETRY)

    @property
    def _is_urgent(self) -> bool:
        """Whether this pod has lost touch with its hub, and may yet be in time."""
        return bool(self._beat and not self._hub_left and self._lateness < self._own.timing.lost)

    @property
    def _may_change_hubs(self) -> bool:
        """Whether a new first pod, which the Service finds, may give this one a lease.

        It must not wake the ranks of a pod that an earlier hub has given up.
        """
        is_spare = self._state.get("spare", False)
        return not self._beat or is_spare or self._ordered > self._beat["attempt"]

    async def _converse(self) -> None:
        if self._is_urgent:
            address, patience = self.hub_address, _URGENT_CONNECT_SECONDS
        elif self._may_change_hubs:
            address, patience = self._hub_name, GREETING_SECONDS
        else:
            address, patience = self.hub_address, _CONNECT_SECONDS
        connecting = asyncio.open_connection(*address, limit=protocol.LONGEST_LINE)
        reader, writer = await asyncio.wait_for(connecting, patience)
        self._writer, self._idle = writer, 0
        with closing(writer):
            self.tell(self._state)
            while (notice := await self._receive(reader)) and self._is_from_our_hub(notice):
                self._idle = 0
                self._hear(notice, writer)

    def _is_from_our_hub(self, notice: Message) -> bool:
        if self._fenced and notice.get("hub") == self._fenced["uid"]:
            return False
        return self._may_change_hubs or bool(self._beat and notice.get("hub") == self._beat["hub"])

    def _hear(self, notice: Message, writer: asyncio.StreamWriter) -> None:
        before = self.is_connected, self.released, self.is_unheard
        self.is_connected = self.was_connected = True
        self.released = max(self.released, notice["attempt"])
        self.is_unheard = notice.get("unheard", False)
        if "beat" in notice:
            if self._is_hub_silent:
                self._news.set()
            self._beat, self._silence = notice, 0
            self.hub_address = (writer.get_extra_info("peername") or self._hub_name)[:2]
            self._own.run_until(notice["until"])
            self._send(writer, {"attempt": -1, "echo": notice["beat"], "beat": time.monotonic()})
        self._hub_left, self._has_hub_hung_up = notice.get("left", ""), False
        self._go_free_if_hub_has_left()
        if before != (self.is_connected, self.released, self.is_unheard):
            self._own.changed()

    def _go_free_if_hub_has_left(self) -> None:
        """Run with no lease if the whole job is ending, since no other hub will be chosen soon.

        A pod whose lease has ended may have been given up, and stays paused.
        """
        has_gone = self._hub_left or self._has_hub_hung_up
        is_ending = self._hub_left == protocol.SUCCEEDED or (has_gone and self._is_terminating)
        if is_ending and self._beat and time.monotonic() < self._beat["until"]:
            self._own.run_until(math.inf)

    async def _count_silence(self) -> None:
        timing = self._own.timing
        while True:
            await asyncio.sleep(timing.step)
            if not self._beat or self._hub_left:
                continue
            was_silent = self._is_hub_silent
            self._silence += timing.step
            self._idle += timing.step
            if self._writer and self._idle > self._beat["every"] + timing.overdue:
                self._writer.transport.abort()
                self._writer = None
            if self._is_hub_silent != was_silent:
                self._news.set()

    @property
    def _lateness(self) -> float:
        """For how long the next heartbeat has been due."""
        return self._silence - self._beat["every"] if self._beat else 0

    @property
    def _is_hub_paused(self) -> bool:
        """Whether the hub's lease must have ended, for lack of this pod's answers."""
        is_needed = bool(self._beat and self._beat["needed"] and not self._hub_left)
        return is_needed and self._lateness >= self._own.timing.fenced

    @property
    def _is_hub_silent(self) -> bool:
        return self._is_hub_paused and self._lateness >= self._own.timing.lost

    async def _await_controller(self) -> None:
        async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._send(writer, self._summary())  # Whoever has reached another job knows at once.
            question = await asyncio.wait_for(self._receive(reader), GREETING_SECONDS)
            while question and "question" in question:
                self._answer(writer, question)
                question = await self._receive(reader)

        if self._listen_on[1]:
            with suppress(OSError):  # The port is taken, so the controller asks another pod.
                await self._listen(*self._listen_on, converse)

    def _summary(self) -> Message:
        return {"attempt": -1, "silent": int(self._is_hub_silent)}

    def _entries(self) -> Iterator[tuple[str, Message]]:
        if self._fenced:
            yield "fenced", self._fenced

    def _obey(self, question: Message) -> None:
        """Give the hub up for good, if it is still silent. It can then never have a lease again."""
        if self._beat and question.get("fence") == self._beat["hub"] and self._is_hub_paused:
            self._fenced = {"uid": self._beat["hub"], "seconds": self._lateness}
