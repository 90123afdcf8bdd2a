"""The controller's connection to a job's hub, or to another of its supervisors: a port-forward.

That route carries nothing that a user prints, passes NetworkPolicies, and adds nothing to a pod.
A supervisor reports its whole state on each new connection, so losing one loses nothing.
"""

import asyncio
import base64
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from time import monotonic

import msgspec

from gpujob.api.pods.record import Pod
from gpujob.api.types.recovery import Fallback
from gpujob.controller.clock import Clock
from gpujob.inpod.supervisor import protocol
from gpujob.kube import SECRETS, Client, Forbidden, KubeError, Unreachable
from gpujob.kube.portforward import PortStream, open_port
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)

_QUESTION_EVERY_SECONDS = 15  # Load balancers drop a connection that is quiet for a minute.
_ANSWER_SECONDS = 10
_PASS_WAITS_SECONDS = 5
_LONGEST_RETRY_SECONDS = 4
_LONGEST_GAP_SECONDS = 30  # More than the first two together.
_LONGEST_SILENCE_SECONDS = 10**8  # A report comes from a pod, and may hold any number.
_MOST_ENTRIES = 100_000  # As many as a job can have pods.
_UIDS_IN_A_QUESTION = 256
_LOOK_BACK_LINES = 100
_LOG_SILENCE_SECONDS = 50


class CommandFailure(msgspec.Struct, rename="camel"):
    """How a pod's command failed."""

    uid: str
    exit_code: int
    time: int
    reason: str


class _Survivor(msgspec.Struct):
    uid: str
    process: str


class _Named(msgspec.Struct):
    uid: str
    seconds: float = 0  # Of a fenced pod's silence.


class _Report(msgspec.Struct):
    attempt: int
    joined: int | None = None
    failures: tuple[CommandFailure, ...] = ()
    survivors: tuple[_Survivor, ...] = ()
    silent: int = 0
    fenced: tuple[_Named, ...] = ()
    stopped: tuple[_Named, ...] = ()
    warm: tuple[_Named, ...] = ()
    lacking: str = ""
    answer: int = 0


@dataclass
class Reports:
    """What a job's hubs have reported so far. It outlasts any one hub and its connection."""

    begun: int = -1
    """The latest attempt whose ranks were let begin."""
    failures: dict[str, CommandFailure] = field(default_factory=dict)
    """In that attempt, by pod UID, in the order in which the hub heard of them."""
    survivors: dict[str, str] = field(default_factory=dict)
    """By pod UID, a process that SIGKILL has not ended."""
    fenced: dict[str, datetime] = field(default_factory=dict)
    """By pod UID, when a pod that has been given up fell silent."""
    stopped: set[str] = field(default_factory=set)
    """The UIDs of pods that were told to stop, and have said that their processes are gone."""
    warm: set[str] = field(default_factory=set)
    """The UIDs of spares that are ready to take a rank."""

    def add(self, report: _Report, now: datetime) -> bool:
        """Take in a report, and return whether it held anything new."""
        before = self.begun, self._size
        if report.attempt > self.begun:
            # Forget the earlier attempt's failures and survivors. No attempt begins while a process
            # of an earlier one is left.
            self.begun, self.failures, self.survivors = report.attempt, {}, {}
        if sum(self._size) < _MOST_ENTRIES:
            if report.attempt == self.begun:
                self.failures |= {failure.uid: failure for failure in report.failures}
            self.survivors |= {survivor.uid: survivor.process for survivor in report.survivors}
            for each in report.fenced:
                silence = timedelta(seconds=min(max(each.seconds, 0), _LONGEST_SILENCE_SECONDS))
                self.fenced.setdefault(each.uid, now - silence)
            self.stopped.update(each.uid for each in report.stopped)
            self.warm.update(each.uid for each in report.warm)
        return before != (self.begun, self._size)

    def drop(self, uid: str) -> None:
        for reported in self.failures, self.survivors, self.fenced:
            reported.pop(uid, None)
        self.stopped.discard(uid)
        self.warm.discard(uid)

    @property
    def _size(self) -> list[int]:
        parts = self.failures, self.survivors, self.fenced, self.stopped, self.warm
        return [len(part) for part in parts]


@dataclass(frozen=True)
class Address:
    """Where one of a job's supervisors listens."""

    pod: Pod
    port: int
    container: str
    key_secret: str
    pod_count: int


class _WrongKey(Exception):
    """Whoever answers on the port is no supervisor of this job."""


class Connection:
    """Stays in touch with one supervisor until cancelled, and adds what it hears to `reports`."""

    def __init__(
        self,
        client: Client,
        clock: Clock,
        address: Address,
        reports: Reports,
        wake: Callable[[], None],
        failed: Callable[[], None],
    ) -> None:
        """Start a task that connects to the supervisor at `address`, and keeps trying.

        `wake` is called when there is news, and `failed` after each try that has failed.
        """
        self.address = address
        self.silent = 0
        """How many peers the supervisor has not heard for `peerTimeout`."""
        self.is_failing = False
        """Whether a try has failed since the supervisor was last heard."""
        self.joined: int | None = None
        """How many pods have reached the hub. 0 if its node answers and the hub never has."""
        self.lacking = ""
        """The digest of a snapshot that the hub has been ordered to run, and does not have."""
        self.obstacle: Fallback | None = None
        """Why trying again is unlikely to help."""
        self.first_answer: datetime | None = None
        self._client = client
        self._clock = clock
        self._reports = reports
        self._wake, self._on_failure = wake, failed
        self._key = b""
        self._since, self._last_sign = clock(), monotonic()
        # Questions are numbered, and so is each try to connect.
        self._asked = self._answered = self._failed = 0
        self._ask_now, self._has_moved = asyncio.Event(), asyncio.Event()
        self._no_waiting_until = 0.0
        self._is_logged = self.pod.order is not None and self.pod.order.version == 1
        self._fence = ""  # For the next question.
        # The lists of pod UIDs that the hub is to have, and what this connection has had of them.
        self._lists: dict[str, set[str]] = {}
        self._sent: dict[str, set[str]] = {}
        self.task = asyncio.create_task(self._keep_trying())

    @property
    def pod(self) -> Pod:
        return self.address.pod

    @property
    def listening_since(self) -> datetime:
        """Since when the controller has been listening or trying, with no pause and no outage."""
        has_gap = monotonic() - self._last_sign > _LONGEST_GAP_SECONDS
        return self._clock() if has_gap else self._since

    async def catch_up(self) -> bool:
        """Ask the hub, and say whether it answered. `reports` is then newer than this call.

        A pass waits only briefly, and not at all for a hub that has just kept one waiting.
        """
        started = monotonic()
        if self._is_logged or started < self._no_waiting_until:
            return False
        has_answered = await self.ask(_PASS_WAITS_SECONDS)
        waited = monotonic() - started
        # A much longer wait was the controller's own pause, and no fault of the hub's.
        if not has_answered and waited < 2 * _PASS_WAITS_SECONDS:
            self._no_waiting_until = monotonic() + max(1, 3 * waited)
        return has_answered

    async def ask(self, seconds: float, *, fence: str = "") -> bool:
        """Put a question, and say whether it was answered in time. `fence` is the hub's UID."""
        question, self._fence = self._asked + 1, fence
        self._ask_now.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while max(self._answered, self._failed) < question:
                    self._has_moved.clear()
                    await self._has_moved.wait()
        self._fence = ""
        return self._answered >= question

    def tell(self, *, expect: set[str], forget: set[str]) -> None:
        """Have the hub hear which pods to wait for, and which no longer."""
        self._lists = {"expect": expect, "forget": forget}
        is_news = any(uids - self._sent.get(name, set()) for name, uids in self._lists.items())
        if is_news and not self.is_failing:
            self._ask_now.set()

    async def _keep_trying(self) -> None:
        backoff = Backoff()
        while True:
            self._ask_now.clear()
            self._asked += 1
            opened, this_try = monotonic(), self._asked
            try:
                await (self._follow_log() if self._is_logged else self._converse())
            except (KubeError, KeyError, TimeoutError, _WrongKey) as error:
                logger.debug("Cannot hear the supervisor of pod %s: %r", self.pod.name, error)
                if not isinstance(error, Unreachable):
                    self._note_sign_of_life()
            self.silent = 0
            if this_try < self._answered < self._asked:
                continue  # It worked and then broke, as in a pause. The open question is put again.
            self._failed, self.is_failing = self._asked, True
            self._has_moved.set()
            self._on_failure()
            if monotonic() - opened > _QUESTION_EVERY_SECONDS:  # Proxies end long connections.
                backoff = Backoff()
            # Where only an operator or another job's end can help, there is no hurry.
            longest = _QUESTION_EVERY_SECONDS if self.obstacle else _LONGEST_RETRY_SECONDS
            await self._rest(min(backoff.next_delay(), longest))

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):  # `wait_for` can swallow a cancellation.
                await self._ask_now.wait()

    async def _converse(self) -> None:
        """Open the port-forward, and listen until it breaks or falls silent."""
        pod = self.pod
        async with asyncio.timeout(_ANSWER_SECONDS) as silence:
            key = await self.key()
            try:
                async with open_port(
                    self._client, pod.name, self.address.port, namespace=pod.namespace
                ) as port:
                    await self._listen(port, key, silence)
            except Forbidden:
                self._update(self.joined, Fallback.FORBIDDEN)
                raise
            except _WrongKey:
                self._update(0, Fallback.UNREACHABLE)
                raise

    async def _listen(self, port: PortStream, key: bytes, silence: asyncio.Timeout) -> None:
        asking = asyncio.create_task(self._keep_asking(port, key))
        try:
            async with aclosing(_lines(port.receive())) as lines:
                async for line in lines:
                    if not self._hear(line, key):
                        raise _WrongKey
                    patience = _QUESTION_EVERY_SECONDS + _ANSWER_SECONDS
                    if not silence.expired():
                        silence.reschedule(asyncio.get_running_loop().time() + patience)
        finally:
            asking.cancel()
            if self.joined is None:  # The node was reached, and the hub was not.
                self._update(0, None)

    async def _keep_asking(self, port: PortStream, key: bytes) -> None:
        self._sent = {}
        while True:
            self._ask_now.clear()
            self._asked += 1
            question = {"attempt": -1, "question": self._asked}
            parts = [*self._unsent_lists(), {"fence": self._fence} if self._fence else {}]
            lines = (f"{protocol.signed(question | part, key)}\n" for part in parts)
            await port.send("".join(lines).encode())
            await self._rest(_QUESTION_EVERY_SECONDS)

    def _unsent_lists(self) -> Iterator[protocol.Message]:
        for name, uids in self._lists.items():
            unsent, self._sent[name] = sorted(uids - self._sent.get(name, set())), uids
            for first in range(0, len(unsent), _UIDS_IN_A_QUESTION):
                # Numbered as answered already, so that only the last part's answer counts.
                yield {name: unsent[first : first + _UIDS_IN_A_QUESTION], "question": 0}

    async def _follow_log(self) -> None:
        """Read the reports of a hub of protocol version 1, which prints and repeats them.

        A quiet stream is opened again, since a load balancer may have dropped it.
        """
        key, pod = await self.key(), self.pod
        chunks = self._client.logs(
            pod.name,
            namespace=pod.namespace,
            container=self.address.container,
            follow=True,
            tail_lines=_LOOK_BACK_LINES,
        )
        async with asyncio.timeout(_LOG_SILENCE_SECONDS), aclosing(_lines(chunks)) as lines:
            async for line in lines:
                if b'"failures":[' in line:
                    self._hear(line, key)

    async def key(self) -> bytes:
        """The job's key, with which its supervisors sign what they say."""
        if not self._key:
            name, namespace = self.address.key_secret, self.pod.namespace
            secret = await self._client.get(SECRETS, name, namespace=namespace)
            self._key = base64.b64decode(secret["data"][protocol.KEY_FILE])
        return self._key

    def _hear(self, line: bytes, key: bytes) -> bool:
        """Take in one line, and say whether it was a message with the job's signature."""
        try:
            report = msgspec.convert(protocol.verified(line.decode(errors="replace"), key), _Report)
        except msgspec.ValidationError:
            return False
        self._note_sign_of_life()
        if self._reports.add(report, self._clock()) or report.silent > self.silent:
            self._wake()
        self.silent, self.is_failing = report.silent, False
        if report.joined is not None:
            self.first_answer = self.first_answer or self._clock()
            self._update(report.joined, None)
            if report.lacking != self.lacking:
                self.lacking = report.lacking
                self._wake()
        if report.answer:
            self._answered, self._no_waiting_until = report.answer, 0
            self._has_moved.set()
        return True

    def _update(self, joined: int | None, obstacle: Fallback | None) -> None:
        """Store the hub's count and any obstacle, and wake the job if the change matters.

        It does for the first count, the full one, or another obstacle.
        """

        def gist() -> object:
            is_full = (self.joined or 0) >= self.address.pod_count
            return self.joined is None, self.joined == 0, is_full, self.obstacle

        before = gist()
        self.joined, self.obstacle = joined, obstacle
        if gist() != before:
            self._wake()

    def _note_sign_of_life(self) -> None:
        """Note that the route to the hub works. After a long gap, the listening starts anew."""
        self._since, self._last_sign = self.listening_since, monotonic()


async def _lines(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Split a stream into lines. Of one too long for a message, only the end is kept."""
    unfinished = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            *lines, rest = (unfinished + chunk).split(b"\n")
            unfinished = rest[-protocol.LONGEST_LINE :]
            for line in lines:
                yield line
