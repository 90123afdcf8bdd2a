"""The supervisor's life: run an attempt, say how it ended, and wait for the controller's order.

If no order can come, it exits as the command did. The pod has then failed in the ordinary way and
is replaced, which costs time and changes nothing else.
"""

from __future__ import annotations

import asyncio
import json
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..launch import FIRST_ORDER_VARIABLE, UID_VARIABLE, Launch
from . import orders, protocol
from .hub import Hub
from .launcher import Launcher
from .lease import Lease
from .member import Member
from .peers import Link, Own, Timing, log
from .processes import FORWARDED, oom_kills
from .program import Program
from .protocol import Message
from .snapshots import Snapshots
from .stalls import StallWatch
from .stopping import Stopper

# How long a failed pod waits for a hub that it has never reached, and past `peerTimeout` for one
# that it has lost.
_NO_HUB_SECONDS, _LOST_HUB_SECONDS = 5, 20
_QUICK_EXIT_SECONDS = 0.1
_SURVIVOR_SECONDS = 25  # Less than the 30 s after which a kubelet usually kills the supervisor.
_MESSAGE_BYTES = 2048


class Supervisor:
    def __init__(self, command: list[str], env: dict[str, str], launch: Launch) -> None:
        self._launch = launch
        self._uid = env.pop(UID_VARIABLE)
        self._order: Message = json.loads(env.pop(FIRST_ORDER_VARIABLE))
        self._launcher = Launcher(launch)
        self._stopper = Stopper(self._launcher, launch, StallWatch(launch))
        self._termination_log = Path(launch.termination_log)
        self._changed = asyncio.Event()
        self._lease = Lease(self._launcher, self._changed.set)
        key, timing = Path(launch.key_file).read_bytes(), Timing(self._order["peer_timeout"])
        self._snapshots = snapshots = Snapshots(launch, key, self._changed.set)
        invocation = orders.Invocation(command, env, self._order)
        self._program = Program(self._launcher, snapshots, invocation, self._order)
        self._own = Own(self._uid, key, timing, self._changed.set, self._lease.run_until, snapshots)
        self._warmed_for: str | None = None  # In a spare, the `program` of that order.
        self._attempt = -1  # The latest that began here.
        self._code = 128 + signal.SIGTERM.value  # The command's latest.
        self._ended: int | None = None  # When that command ended, unless it still runs.
        self._state: Message = {"attempt": -1, "uid": self._uid}
        self._clearing: asyncio.Future[None] | None = None
        self._running: asyncio.Future[int] | None = None
        self._is_terminating = False
        self._link, self._linking = self._connect()

    async def run(self) -> int:
        """Run attempts until the pod is to end, and return the container's exit code."""
        loop = asyncio.get_running_loop()
        for number in FORWARDED:
            loop.add_signal_handler(number, self._forward, number)
        loop.add_signal_handler(signal.SIGTERM, self._terminate)
        if self._order["step"] != protocol.SPARE:  # It counts as joined, even if it is to wait.
            self._tell(attempt=-1)
        orders.watch(Path(self._launch.order_file), self._on_order)
        while await self._await_start() and await self._run_attempt():
            pass
        if not self._is_terminating:
            self._link.leave(protocol.OTHERWISE if self._code else protocol.SUCCEEDED)
        else:
            if self._clearing:  # A survivor would keep the pod from going, so it must be reported.
                await self._clearing
            self._link.leave(protocol.STOPPED)
        self._linking.cancel()
        self._sign_off()
        return self._code

    def _connect(
        self, earlier: asyncio.Future[None] | None = None
    ) -> tuple[Link, asyncio.Future[None]]:
        """Start the link to the hub that the order names, once an earlier link has closed."""
        launch, elected = self._launch, self._order.get("hub")
        link: Link
        if elected["uid"] == self._uid if elected else launch.is_hub:
            host = launch.listen_address if elected else launch.hub_host or launch.listen_address
            link = Hub(self._own, (host, launch.hub_port))
        else:
            hub = elected["address"] if elected else launch.hub_host, launch.hub_port
            link = Member(self._own, hub, (launch.listen_address, launch.member_port))
        link.follow(self._order)
        link.tell(self._state)

        async def run() -> None:
            if earlier:
                await asyncio.wait([earlier])
            await link.run()

        return link, asyncio.ensure_future(run())

    def _sign_off(self) -> None:
        """Name the last attempt in the termination message, since the pod may get a later label.

        A failure with no message gets the end of the log from the kubelet, which has that mark.
        """
        with suppress(OSError), self._termination_log.open("a") as file:
            if not self._code or file.tell() or self._launch.is_log_private:
                file.write(protocol.mark(self._ending))

    def _sign_off_ahead(self, *, is_between_attempts: bool) -> None:
        """Keep a mark in the termination message for as long as the pod waits for an attempt.

        If the container is killed, the controller then knows that it was not in that attempt.
        """
        if self._attempt >= 0:
            mark = protocol.mark({"attempt": self._attempt}) + "\n" if is_between_attempts else ""
            with suppress(OSError):
                self._termination_log.write_text(mark)

    @property
    def _ending(self) -> Message:
        return {"attempt": self._attempt, "exitCode": self._code, "time": self._ended}

    def _on_order(self, order: Message) -> None:
        if order != self._order and order["attempt"] >= self._order["attempt"]:
            earlier, self._order = self._order, order
            self._snapshots.follow(order, lambda: self._link.hub_address)
            if self._is_superseded:  # A new hub's lease must not wake the old attempt's ranks.
                self._kill_if_paused()
            if order.get("hub") == earlier.get("hub"):
                self._link.follow(order)
            else:
                self._link.leave(protocol.OTHERWISE)
                self._linking.cancel()
                self._link, self._linking = self._connect(self._linking)
            self._changed.set()

    def _kill_if_paused(self) -> None:
        """Kill the ranks at once if the lease has lapsed.

        Paused ranks get no time to save, since others may have taken their place by now.
        """
        if self._lease.has_lapsed:
            self._lease.kill_paused()
            self._forward(signal.SIGKILL)

    def _forward(self, number: int) -> None:
        if self._running and not self._running.done():
            self._launcher.signal(number)

    def _terminate(self) -> None:
        """Handle the kubelet's SIGTERM: stop the command, and start no other."""
        self._kill_if_paused()
        if self._running and not self._running.done():
            self._stopper.stop(self._running)
        self._is_terminating = True
        self._link.terminate()
        self._changed.set()

    @property
    def _must_exit(self) -> bool:
        return self._is_terminating or self._order["step"] == protocol.EXIT

    @property
    def _is_superseded(self) -> bool:
        return bool(self._order["attempt"] > self._attempt)

    async def _until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        async def wait() -> None:
            while not condition():
                self._changed.clear()
                await self._changed.wait()

        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), seconds)

    async def _await_start(self) -> bool:
        """Wait until no pod has a process of an earlier attempt. False if this one is to exit."""
        if self._clearing:
            await self._clearing
            if self._order["step"] == protocol.KEEP:
                await self._until(lambda: self._order["step"] != protocol.KEEP or self._must_exit)
                if self._must_exit:
                    return False
            # In a thread, since it can take longer than the peers wait for a heartbeat.
            is_renewed = await asyncio.to_thread(self._launcher.renew)
            self._sign_off_ahead(is_between_attempts=True)
            if not is_renewed:
                return False
        while not self._must_exit:
            order = self._order
            step = None if self._snapshots.lacking else order["step"]
            if step == protocol.RUN:
                self._tell(attempt=order["attempt"])
                is_released = not order.get("gather") or self._link.released == order["attempt"]
                if is_released and not self._lease.has_lapsed:
                    self._sign_off_ahead(is_between_attempts=False)
                    return True
            elif step == protocol.SPARE and self._warmed_for != order.get("program", ""):
                if not await self._warm_up():
                    return False
                continue
            self._changed.clear()
            await self._changed.wait()
        return False

    async def _warm_up(self) -> bool:
        """Get a spare ready, and tell the hub when it is. False if that has failed."""
        self._tell(attempt=-1, spare=True)
        self._warmed_for = self._order.get("program", "")
        warming = asyncio.ensure_future(self._program.warm(self._order))
        warming.add_done_callback(lambda _: self._changed.set())
        await self._until(lambda: warming.done() or self._must_exit)
        if warming.done():
            if failed := await warming:
                self._code = failed
                return False
            self._tell(attempt=-1, spare=True, warm=True)
        return True

    async def _run_attempt(self) -> bool:
        """Run the command until it ends or is superseded, and say whether another may follow."""
        self._attempt, kills = self._order["attempt"], oom_kills()
        started = {"attempt": self._attempt, "started": True}
        if place := self._order.get("place"):
            started.update(place=place, rank=self._program.of(self._order)[1].get("RANK", ""))
        if not self._program.has_failed_already(self._order):  # The mark would hide why.
            log(protocol.mark(started))
        running = asyncio.ensure_future(self._program.run(self._order))
        running.add_done_callback(lambda _: self._changed.set())
        self._running = running
        await self._until(lambda: running.done() or self._is_superseded)
        if not running.done():
            self._sign_off_ahead(is_between_attempts=True)
            await self._stop(running)
        self._code, self._ended = await self._stopper.outcome(await running), int(time.time())
        self._code = await self._launcher.keep_outputs(self._code)
        # The report does not wait for a process that is slow to die. Once killed it prints no more.
        self._clearing = asyncio.ensure_future(self._clear())
        await asyncio.wait([self._clearing], timeout=_QUICK_EXIT_SECONDS)
        if self._is_terminating:
            return False
        if self._is_superseded:
            self._code = self._code or 128 + signal.SIGTERM  # Its success no longer counts.
        elif self._code:
            self._report_failure(out_of_memory=oom_kills() > kills)
            await self._await_order()
        return self._is_superseded

    async def _stop(self, running: asyncio.Future[int]) -> None:
        """End a superseded command, after the time to save that the order allows."""
        if grace := self._order.get("grace", 0):
            both: list[asyncio.Future[Any]] = [running, self._stopper.stop(running)]
            await asyncio.wait(both, timeout=grace)
        if not running.done():
            self._launcher.signal(signal.SIGKILL)
        await self._clear()

    async def _clear(self) -> None:
        """End all of the attempt's processes, and report one that takes too long over it."""
        while survivors := await self._launcher.clear(_SURVIVOR_SECONDS):
            survivor = {"uid": self._uid, "process": survivors[0]}
            self._tell(**{**self._state, "survivor": survivor})

    def _report_failure(self, *, out_of_memory: bool) -> None:
        ending = self._ending
        with suppress(OSError):
            if words := self._termination_log.read_bytes()[-_MESSAGE_BYTES:]:
                ending["message"] = words.decode(errors="replace")
        log(protocol.mark(ending))
        reason = "OOMKilled" if out_of_memory else "Error"
        failure = {"uid": self._uid, "exitCode": self._code, "time": self._ended, "reason": reason}
        self._tell(attempt=self._attempt, failure=failure)

    async def _await_order(self) -> None:
        """Wait for the controller's answer to a failure, for as long as the hub can pass it on."""

        def is_settled() -> bool:
            return self._is_superseded or self._must_exit or self._link.is_unheard

        while not is_settled():
            for_a_lost_hub = self._own.timing.timeout + _LOST_HUB_SECONDS
            patience = for_a_lost_hub if self._link.was_connected else _NO_HUB_SECONDS
            await self._until(lambda: is_settled() or self._link.is_connected, patience)
            if not self._link.is_connected:
                return
            await self._until(lambda: is_settled() or not self._link.is_connected)

    def _tell(self, **state: object) -> None:
        """Send the hub this pod's state."""
        task, index = self._order.get("place") or (self._launch.task, self._launch.pod_index)
        place = {} if state.get("spare") else {"task": task, "index": index}
        self._state = {**state, **place, "uid": self._uid}
        self._link.tell(self._state)
