"""The supervisor's life: run an attempt, say how it ended, and wait for the controller's word.

Whenever that word does not come, it exits as the command did. The pod has then failed in the
ordinary way, and is replaced.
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
from .launcher import Launcher
from .peers import Hub, Member, log
from .processes import FORWARDED, oom_kills
from .protocol import Message
from .stalls import StallWatch
from .stopping import Stopper

_ORDER_PATIENCE_SECONDS = 60
_HUB_PATIENCE_SECONDS = 5
_MESSAGE_BYTES = 2048


class Supervisor:
    def __init__(self, command: list[str], env: dict[str, str], launch: Launch) -> None:
        self._launch = launch
        self._uid = env.pop(UID_VARIABLE)
        self._order: Message = json.loads(env.pop(FIRST_ORDER_VARIABLE))
        self._launcher = Launcher(launch)
        self._stopper = Stopper(self._launcher, launch, StallWatch(launch))
        self._invocation = orders.Invocation(command, env, self._order)
        self._termination_log = Path(launch.termination_log)
        self._changed = asyncio.Event()
        kind = Hub if launch.is_hub else Member
        key = Path(launch.key_file).read_bytes()
        self._link = kind(key, self._changed.set, launch.hub_host, launch.hub_port)
        self._attempt = -1  # The latest that began here.
        self._code = 128 + signal.SIGTERM.value  # The command's latest.
        self._running: asyncio.Future[int] | None = None
        self._is_terminating = False

    async def run(self) -> int:
        """The container's exit code."""
        loop = asyncio.get_running_loop()
        for number in FORWARDED:
            loop.add_signal_handler(number, self._forward, number)
        loop.add_signal_handler(signal.SIGTERM, self._terminate)
        self._link.follow(self._order)
        orders.watch(Path(self._launch.order_file), self._on_order)
        linking = asyncio.ensure_future(self._link.run())
        while await self._await_start() and await self._run_attempt():
            pass
        if not self._is_terminating:
            self._link.leave()
        linking.cancel()
        self._sign_off()
        return self._code

    def _sign_off(self) -> None:
        """The pod may be relabelled before its end shows, so its last words name the attempt.

        A failure with none of its own gets the end of the log, which has that mark already.
        """
        with suppress(OSError), self._termination_log.open("a") as file:
            if not self._code or file.tell():
                file.write(protocol.mark({"attempt": self._attempt, "exitCode": self._code}))

    def _on_order(self, order: Message) -> None:
        if order != self._order and order["attempt"] >= self._order["attempt"]:
            self._order = order
            self._link.follow(order)
            self._changed.set()

    def _forward(self, number: int) -> None:
        if self._running and not self._running.done():
            self._launcher.signal(number)

    def _terminate(self) -> None:
        """The kubelet says that the pod is ending."""
        if self._running and not self._running.done():
            self._stopper.stop(self._running)
        self._is_terminating = True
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
        """Nothing of an earlier attempt runs here. Wait until that is so in every pod."""
        if self._attempt >= 0 and not self._launcher.renew():
            return False
        while not self._must_exit:
            order = self._order
            if order["step"] == protocol.RUN:
                self._tell(order["attempt"])
                if not order.get("gather") or self._link.released == order["attempt"]:
                    return True
            self._changed.clear()
            await self._changed.wait()
        return False

    async def _run_attempt(self) -> bool:
        """Whether another may follow."""
        self._attempt, kills = self._order["attempt"], oom_kills()
        log(protocol.mark({"attempt": self._attempt, "started": True}))
        running = asyncio.ensure_future(self._launcher.run(*self._invocation.of(self._order)))
        running.add_done_callback(lambda _: self._changed.set())
        self._running = running
        await self._until(lambda: running.done() or self._is_superseded)
        if not running.done():
            await self._stop(running)
        self._code, ended = await self._stopper.outcome(await running), int(time.time())
        await self._launcher.clear()
        if self._is_superseded and not self._is_terminating:
            self._code = self._code or 128 + signal.SIGTERM  # Its success no longer counts.
            return True
        if not self._code or self._is_terminating:
            return False
        return await self._report_failure(ended, out_of_memory=oom_kills() > kills)

    async def _stop(self, running: asyncio.Future[int]) -> None:
        if grace := self._order.get("grace", 0):
            both: list[asyncio.Future[Any]] = [running, self._stopper.stop(running)]
            await asyncio.wait(both, timeout=grace)
        if not running.done():
            self._launcher.signal(signal.SIGKILL)
        await self._launcher.clear()

    async def _report_failure(self, ended: int, *, out_of_memory: bool) -> bool:
        ending: Message = {"attempt": self._attempt, "exitCode": self._code, "time": ended}
        with suppress(OSError):
            if words := self._termination_log.read_bytes()[-_MESSAGE_BYTES:]:
                ending["message"] = words.decode(errors="replace")
        log(protocol.mark(ending))
        reason = "OOMKilled" if out_of_memory else "Error"
        failure = {"uid": self._uid, "exitCode": self._code, "time": ended, "reason": reason}
        self._tell(self._attempt, failure=failure)

        def is_settled() -> bool:
            return self._is_superseded or self._must_exit or self._link.hub_has_left

        await self._until(lambda: is_settled() or self._link.was_connected, _HUB_PATIENCE_SECONDS)
        if self._link.was_connected:
            await self._until(is_settled, _ORDER_PATIENCE_SECONDS)
        return self._is_superseded

    def _tell(self, attempt: int, **more: object) -> None:
        place = {"task": self._launch.task, "index": self._launch.pod_index}
        self._link.tell({"attempt": attempt, **place, **more})
