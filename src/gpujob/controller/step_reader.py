"""Reads an ended attempt's steps from a log, to split its GPU time. No decision depends on them."""

import asyncio
from collections.abc import Collection
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from gpujob.api.facts.gpu_time import Found, find_steps, likely_loggers, with_split
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.gpu_seconds import EndedAttempt
from gpujob.api.types.status import Status
from gpujob.controller.log_turns import LogTurns
from gpujob.kube import Client
from gpujob.kube.log_ends import read_both_ends
from gpujob.lifecycle import Plan
from gpujob.runtime import Key


class StepReader:
    """Reads for all the jobs of one controller, beside their passes."""

    def __init__(self, client: Client, turns: LogTurns, patience: timedelta) -> None:
        self._read = partial(read_both_ends, client)
        self._turns = turns
        self._patience = patience.total_seconds()
        self._jobs: dict[Key, dict[EndedAttempt, asyncio.Task[Found]]] = {}

    async def split(self, job: Job, status: Status, pods: Collection[Pod], plan: Plan) -> Status:
        """The status with the time of ended attempts split, as far as their logs have been read.

        It waits a moment if the logs are about to go, or if no later status would carry the
        result. A restart in place does not wait.
        """
        key, time = Key(job.namespace, job.name), status.gpu_seconds
        if not (time and time.unsplit):
            self.forget(key)
            return status
        earlier = self._jobs.get(key, {})
        readings: dict[EndedAttempt, asyncio.Task[Found]] = {}
        must_wait = not status.phase.is_active
        for ended in time.unsplit:
            loggers = likely_loggers(job, pods, ended)
            are_going = any(pod in plan.delete for pod in loggers)
            must_wait |= are_going and not plan.orders
            if ended not in earlier:
                finding = self._find(job, loggers, ended, is_urgent=must_wait or are_going)
                earlier[ended] = asyncio.create_task(finding)
            readings[ended] = earlier.pop(ended)
        self.forget(key)
        self._jobs[key] = readings
        await asyncio.wait(readings.values(), timeout=self._patience * must_wait)
        for ended, task in readings.items():
            if not task.done():
                break  # In order, since each attempt is measured against those before it.
            time = with_split(replace(time, unsplit=time.unsplit[1:]), ended, task.result())
        return replace(status, gpu_seconds=time)

    def forget(self, key: Key) -> None:
        for reading in self._jobs.pop(key, {}).values():
            reading.cancel()

    async def _find(
        self, job: Job, loggers: list[Pod | None], ended: EndedAttempt, *, is_urgent: bool
    ) -> Found:
        async with self._turns.take(is_urgent=is_urgent):
            return await find_steps(job, loggers, ended, self._read)
