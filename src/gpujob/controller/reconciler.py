"""Finds what a key stands for, and gives it one pass."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Generic

from gpujob.api.job import Job
from gpujob.controller.job_pass import JobPass
from gpujob.controller.kind import BY_JOB, Kind
from gpujob.controller.memory import Memory
from gpujob.controller.placement import Placer, settle_queued_pods
from gpujob.controller.writes import Writes
from gpujob.lifecycle import Timings
from gpujob.runtime import Controller, Key
from gpujob.runtime.records import R

_WORKERS = 16


class _Controller(Controller):
    """Also ends the watches that placement has started on the way."""

    def __init__(
        self, reconcile: Callable[[Key], Awaitable[float | None]], kind: Kind[Any], placer: Placer
    ) -> None:
        super().__init__(reconcile, kind.jobs, related=kind.related, workers=_WORKERS)
        self._placer = placer

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            await self._placer.close()


class Reconciler(Generic[R]):
    def __init__(self, kind: Kind[R], timings: Timings, gang: str) -> None:
        self._kind = kind
        self._timings = timings
        self._placer = Placer(kind, gang, timings, lambda key: self.controller.enqueue(key))
        self._memories: dict[Key, Memory] = {}
        self.controller: Controller = _Controller(self._reconcile, kind, self._placer)

    async def _reconcile(self, key: Key) -> float | None:
        record = self._kind.jobs.store.get(key)
        writes = Writes(self.controller, key)
        stored = await self._kind.as_gpujob(record, writes) if record else None
        if record is None or stored is None:
            self._memories.pop(key, None)
            self._placer.forget(key)
            if record is None:
                await settle_queued_pods(self._kind, key, None, writes)
            return None
        memory = self._memories[key] = Memory.of(stored, self._memories.get(key))
        job = Job(stored, memory.blueprint.job.fixed_membership)
        pods = self._kind.pods.store.by_index(BY_JOB, key)
        wake_at = await JobPass(
            self._kind, record, job, pods, memory, writes, self._timings, self._placer
        ).run()
        status = stored.status
        attempt = 0 if status is None else status.attempt if status.phase.is_active else None
        await settle_queued_pods(self._kind, key, attempt, writes)
        return None if wake_at is None else max(0.0, (wake_at - datetime.now(UTC)).total_seconds())
