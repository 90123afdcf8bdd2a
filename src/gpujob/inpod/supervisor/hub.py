"""The hub: the one supervisor that all the others connect to.

It reports their failures to the controller, holds an ordered attempt back until every pod has ended
the one before, and sends the heartbeats that renew their leases (see `lease.py`).
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from . import protocol
from .peers import GREETING_SECONDS, Link, Own
from .protocol import Message

# How long the hub waits for the controller's first question, and for each later one.
_FIRST_QUESTION_SECONDS, _NEXT_QUESTION_SECONDS = 20, 300
_HEARTBEATS_A_SECOND = 300  # To all pods together. A larger job's are further apart.


@dataclass
class _Peer:
    """Another pod, as its heartbeats show it."""

    answered: float
    """When the last heartbeat that it has answered was sent."""
    writer: asyncio.StreamWriter | None = None
    clock_offset: float = 0
    """Added to this pod's time, it gives one that the peer's clock has reached by then."""
    is_asked: bool = True
    silence: float = 0
    """For how long it has left a heartbeat unanswered."""
    is_spare: bool = False
    has_hung_up: bool = False
    is_forgotten: bool = False
    """Whether the controller says that its pod has ended or gone."""


class Hub(Link):
    def __init__(self, own: Own, listen_on: tuple[str, int]) -> None:
        super().__init__(own)
        self.is_connected = self.was_connected = True
        self._listen_on = listen_on
        self._order: Message = {"attempt": -1, "step": protocol.HOLD}
        self._states: dict[asyncio.StreamWriter | None, Message] = {}  # Its own is under None.
        self._joined: set[tuple[str, int]] = set()  # Every place whose pod has ever connected.
        self._absent: set[tuple[str, int]] = set()  # Those that the ordered attempt waits for.
        self._peers: dict[str, _Peer] = {}  # By UID.
        self._given_up: set[str] = set()  # The UIDs that never get a lease again.
        self._stopped: set[str] = set()  # The UIDs that said goodbye as their pods were stopped.
        self._trouble = 0, False  # How many peers are silent, and whether any is overdue.
        self._left = ""
        self._patience: asyncio.TimerHandle | None = None

    def tell(self, state: Message) -> None:
        self._note(None, state)

    def follow(self, order: Message) -> None:
        self._order = order
        self._count_absent()
        self._news.set()  # It may name a snapshot that this pod lacks.

    def leave(self, how: str) -> None:
        self._left = how
        if how == protocol.STOPPED:
            self._stopped.add(self._own.uid)
            self._report_to_all()
        else:  # After a stop the controller is at work already, and failed pods may wait for it.
            self.is_unheard = True
        self._notify_all()

    async def run(self) -> None:
        self._await_controller(_FIRST_QUESTION_SECONDS)
        beating = asyncio.ensure_future(self._keep_beating())
        try:
            await self._listen(*self._listen_on, self._converse)
        except OSError:  # The port is taken. The controller finds that out, and says so.
            self._set_unheard(True)
            self._own.run_until(math.inf)
        finally:
            beating.cancel()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The hub speaks first, so that whoever has reached another job's hub knows at once.
        self._notify(writer)
        peer = None
        try:
            with suppress(ConnectionError):
                message = await asyncio.wait_for(self._receive(reader), GREETING_SECONDS)
                if message and "snapshot" in message:
                    await self._own.snapshots.serve(message, reader, writer)
                    self._news.set()
                    return
                if message and "question" not in message:
                    self._notify(writer)  # It has missed whatever was said since the greeting.
                while message:
                    if "question" in message:
                        self._answer(writer, message)
                    else:
                        peer = self._hear(writer, peer, message)
                    message = await self._receive(reader)
            if peer and peer.writer is writer:
                peer.has_hung_up = True
        finally:
            if self._states.pop(writer, None) and self.released < self._order["attempt"]:
                self._count_absent()  # A pod that was ready may have died.

    # The other supervisors

    def _hear(
        self, writer: asyncio.StreamWriter, peer: _Peer | None, message: Message
    ) -> _Peer | None:
        """Take in a supervisor's message, and return the peer that this connection is from."""
        if peer and "beat" in message:
            peer.clock_offset = message["beat"] - time.monotonic()
        uid = self._states.get(writer, message).get("uid", "")
        if uid in self._given_up:
            if "left" in message and peer:
                peer.has_hung_up = True
            elif "uid" in message:
                self._beat(writer, 0, is_needed=False)
        elif "echo" in message and peer:
            peer.answered = max(peer.answered, message["echo"])
            peer.is_asked, peer.silence = False, 0
        elif "left" in message:
            self._peers.pop(uid, None)
            if message["left"] == protocol.STOPPED:
                self._stopped.add(uid)
                self._news.set()
        elif "echo" not in message:
            if "uid" in message:  # A supervisor of an earlier release answers no heartbeats.
                peer = self._meet(writer, message)
            self._note(writer, message)
        return peer

    def _meet(self, writer: asyncio.StreamWriter, state: Message) -> _Peer:
        """Note which pod a state is from, and give it a lease if its connection is new."""
        now = time.monotonic()
        peer = self._peers.setdefault(state["uid"], _Peer(now))
        peer.is_spare = state.get("spare", False)
        if peer.writer is not writer:
            if peer.writer:
                peer.writer.transport.abort()
            peer.writer, peer.has_hung_up, peer.clock_offset = writer, False, state["beat"] - now
            self._renew([peer])
        return peer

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
        is_ready = self._order["step"] == protocol.RUN and not self._absent
        if is_ready and self.released < attempt and not self._drop_forgotten():
            self.released = attempt
            self._notify_all()
            self._news.set()

    def _drop_forgotten(self) -> bool:
        """Drop the forgotten pods that cannot be running, and say whether any other is left.

        One that was deleted by force may run until its lease ends.
        """
        forgotten = {uid: peer for uid, peer in self._peers.items() if peer.is_forgotten}
        for uid, peer in forgotten.items():
            if peer.has_hung_up or peer.silence >= self._own.timing.fenced:
                del self._peers[uid]
                if peer.writer:
                    peer.writer.transport.abort()
        return not self._peers.keys().isdisjoint(forgotten)

    def _set_unheard(self, is_unheard: bool) -> None:
        if is_unheard != self.is_unheard:
            self.is_unheard = is_unheard
            self._notify_all()

    def _notify_all(self) -> None:
        for writer in filter(None, self._states):
            self._notify(writer)
        self._own.changed()

    def _notify(self, writer: asyncio.StreamWriter, **more: object) -> None:
        notice = {"attempt": self.released, "unheard": self.is_unheard, "hub": self._own.uid}
        self._send(writer, {**notice, **more, **({"left": self._left} if self._left else {})})

    # Heartbeats

    @property
    def _beat_seconds(self) -> float:
        timing = self._own.timing
        wanted = min(len(self._peers) / _HEARTBEATS_A_SECOND, timing.timeout / 4)
        return max(1, wanted // timing.step) * timing.step

    async def _keep_beating(self) -> None:
        timing = self._own.timing
        while True:
            self._renew(list(self._peers.values()))
            for _ in range(round(self._beat_seconds / timing.step)):
                await asyncio.sleep(timing.step)
                for peer in self._peers.values():
                    peer.silence += timing.step * peer.is_asked
                self._note_trouble()
                self._drop_forgotten()
                self._release_if_all_are_ready()

    def _renew(self, peers: list[_Peer]) -> None:
        """Work out when the leases end, and send these peers a heartbeat that says so.

        A silent spare pauses nobody else, unless only spares could tell that the hub is lost.
        """
        timeout = self._own.timing.timeout
        present = [
            peer
            for peer in self._peers.values()
            if not (peer.is_forgotten or (peer.has_hung_up and self._is_terminating))
        ]
        with_ranks = [peer for peer in present if not peer.is_spare]
        end = min((peer.answered for peer in with_ranks or present), default=math.inf) + timeout
        self._own.run_until(end)
        for peer in peers:
            peer.is_asked = True
            if peer.writer and not peer.is_forgotten:
                until = min(end, peer.answered + timeout) + peer.clock_offset
                self._beat(peer.writer, until, is_needed=not (peer.is_spare and with_ranks))

    def _beat(self, writer: asyncio.StreamWriter, until: float, *, is_needed: bool) -> None:
        every = self._beat_seconds
        self._notify(writer, beat=time.monotonic(), until=until, every=every, needed=is_needed)

    def _note_trouble(self) -> None:
        timing = self._own.timing
        late = [
            peer
            for uid, peer in self._peers.items()
            if peer.silence > timing.overdue and uid not in self._given_up
        ]
        # Pods that were cut off together may be a step apart, and are reported together.
        is_any_lost = any(peer.silence >= timing.lost for peer in late)
        silent = sum(peer.silence >= timing.fenced for peer in late) if is_any_lost else 0
        trouble = silent, any(not (peer.is_spare or peer.has_hung_up) for peer in late)
        if trouble != self._trouble:
            self._trouble = trouble
            self._news.set()

    # The controller

    def _await_controller(self, seconds: float) -> None:
        """Start the timer after which failed pods stop waiting for a silent controller."""
        if self._patience:
            self._patience.cancel()
        self._patience = asyncio.get_running_loop().call_later(seconds, self._set_unheard, True)

    def _obey(self, question: Message) -> None:
        self._set_unheard(False)
        self._await_controller(_NEXT_QUESTION_SECONDS)
        for uid in set(question.get("expect", ())) - self._given_up - self._stopped:
            self._peers.setdefault(uid, _Peer(time.monotonic()))
        if question.get("fence") == self._own.uid:
            fenced = self._own.timing.fenced
            self._given_up |= {uid for uid, peer in self._peers.items() if peer.silence >= fenced}
        forgotten = set(question.get("forget", ()))
        self._stopped -= forgotten
        if known := forgotten & self._peers.keys():
            self._given_up |= known
            for uid in known:
                self._peers[uid].is_forgotten = self._peers[uid].is_asked = True
            self._renew(list(self._peers.values()))
            self._release_if_all_are_ready()
        self._note_trouble()

    def _summary(self) -> Message:
        counts = {"joined": len(self._joined), "silent": self._trouble[0]}
        return {"attempt": self.released, **counts, "lacking": self._own.snapshots.lacking}

    def _entries(self) -> Iterator[tuple[str, Message]]:
        for uid in self._given_up & self._peers.keys():
            if not (peer := self._peers[uid]).is_forgotten:
                yield "fenced", {"uid": uid, "seconds": peer.silence}
        for uid in self._stopped:
            yield "stopped", {"uid": uid}
        # A rank may fail because a pod is out of reach, so its report waits until that is settled.
        is_any_overdue = self._trouble[1]
        for state in self._states.values():
            if "failure" in state and state["attempt"] == self.released and not is_any_overdue:
                yield "failures", state["failure"]
            if "survivor" in state:
                yield "survivors", state["survivor"]
            if state.get("warm"):
                yield "warm", {"uid": state["uid"]}
