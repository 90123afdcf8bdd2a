"""Gives each queued job one pass, and holds what the passes share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic

from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.controller.clock import Clock
from gpujob.controller.history import History
from gpujob.controller.job_cache import JobCache
from gpujob.controller.job_pass import JobPass
from gpujob.controller.kind import BY_JOB, QUEUED, JobKind
from gpujob.controller.log_keeper import LogKeeper
from gpujob.controller.log_turns import LogTurns
from gpujob.controller.node_memory import NodeMemory
from gpujob.controller.notifier import Destinations
from gpujob.controller.placement import Placer, settle_queued_pods
from gpujob.controller.sequencer import Sequencer
from gpujob.controller.step_reader import StepReader
from gpujob.controller.supervisors import Listeners
from gpujob.controller.throttle import Throttle
from gpujob.controller.writes import Writes
from gpujob.lifecycle import Timings
from gpujob.runtime import Controller, Key
from gpujob.runtime.records import R, key_of

_WORKERS = 32
# A pass reads all of a job's pods. Resting in proportion keeps the cost of one event the same
# in a job of any size. The limit leaves time to store a success within a second.
_REST_PER_POD = 50e-6
_LONGEST_REST = 0.3
_SMALL_JOB = 32


class Reconciler(Generic[R]):
    def __init__(
        self,
        kind: JobKind[R],
        timings: Timings,
        clock: Clock,
        gang: str,
        gpu_resources: tuple[str, ...],
        cluster_domain: str,
        destinations: Destinations,
        history: History | None,
        nodes: NodeMemory,
    ) -> None:
        self._kind = kind
        self._gpu_resources = gpu_resources
        self._destinations = destinations
        self._history = history
        self._nodes = nodes
        self._cluster_domain = cluster_domain
        self._timings = timings
        self._clock = clock
        self._placer = Placer(kind, gang, timings, lambda key: self.controller.enqueue(key))
        self._throttle = Throttle()
        self._sequencer = Sequencer(kind.jobs, lambda key: self.controller.enqueue(key))
        self._listeners = Listeners(kind.client, clock, lambda key: self.controller.enqueue(key))
        turns = LogTurns()
        self._log_keeper = LogKeeper(kind.client, kind.pods, turns, timings.keep_logs)
        self._step_reader = StepReader(kind.client, turns, timings.keep_logs)
        self._caches: dict[Key, JobCache] = {}
        self._newcomers: asyncio.Queue[Key] = asyncio.Queue()
        self.controller: Controller = _Controller(self._reconcile, kind, self._beside_workers)
        kind.client.observe(self._throttle.observe)
        kind.jobs.subscribe(self._queue_if_new)

    async def _reconcile(self, key: Key) -> float | None:
        record = self._kind.jobs.store.get(key)
        with Writes(self.controller, key) as writes:
            stored = await self._kind.as_gpujob(record, writes, self._clock()) if record else None
            # Read the queued pods now, as the pass will see them, since it says which of them must
            # stay.
            queued = self._kind.pods.store.by_index(QUEUED, key)
            if record is None or stored is None:
                self._caches.pop(key, None)
                self._placer.forget(key)
                self._listeners.forget(key)
                self._log_keeper.forget(key)
                self._step_reader.forget(key)
                if record is None:
                    self._sequencer.forget(key, self._kind.pods.store.by_index(BY_JOB, key))
                    await settle_queued_pods(self._kind, queued, None, writes)
                return None
            if self._history:
                await self._history.secure(stored)
            job_pass = self._pass(key, record, stored, writes)
            wake_at = await job_pass.run()
            status = stored.status
            attempt = 0 if status is None else status.attempt if status.phase.keeps_pods else None
            queued = [pod for pod in queued if pod not in job_pass.place_holders]
            await settle_queued_pods(self._kind, queued, attempt, writes)
        delay = None if wake_at is None else max(0.0, (wake_at - self._clock()).total_seconds())
        if len(job_pass.pods) > _SMALL_JOB and self._kind.pods not in writes.newest:
            rest = min(len(job_pass.pods) * _REST_PER_POD, _LONGEST_REST)
            self.controller.rest(key, rest if delay is None else min(rest, delay))
        return delay

    def _pass(self, key: Key, record: R, stored: GpuJob, writes: Writes) -> JobPass[R]:
        job = Job(stored, operator_gpus=self._gpu_resources, cluster_domain=self._cluster_domain)
        cache = self._caches[key] = JobCache.of(job, self._caches.get(key))
        job = replace(
            job,
            fixed_membership=cache.fixed_membership,
            servers=cache.servers,
            destinations=self._destinations.names() if stored.spec.notify else (),
            claimed=cache.claimed,
        )
        pods = self._kind.pods.store.by_index(BY_JOB, key)
        shared = (self._timings, self._placer, self._throttle, self._sequencer, self._log_keeper)
        listener = self._listeners.of(key, job)
        return JobPass(
            self._kind,
            record,
            job,
            pods,
            cache,
            writes,
            *shared,
            self._step_reader,
            listener,
            self._nodes,
            self._clock,
        )

    def _queue_if_new(self, record: R) -> None:
        """At start-up, put a job that has never been served ahead of all the others."""
        if not self.controller.ready.is_set() and self._kind.is_new(record):
            self.controller.enqueue(key_of(record))
            self._newcomers.put_nowait(key_of(record))

    async def _beside_workers(self) -> None:
        """Create new jobs' pods during start-up, and close what the passes share at the end.

        Listing a large cluster's pods takes many seconds, which new jobs need not wait for.
        """
        try:
            while True:
                key = await self._newcomers.get()
                if not self._kind.pods.synced.is_set():
                    # The ordinary pass that follows meets any trouble again, and reports it.
                    with self.controller.holding(key), suppress(Exception):
                        await self._create_first_pods(key)
        finally:
            await self._listeners.close()
            await self._log_keeper.close()
            await self._placer.close()

    async def _create_first_pods(self, key: Key) -> None:
        record = self._kind.jobs.store.get(key)
        if record and self._kind.is_new(record):
            with Writes(self.controller, key) as writes:
                if stored := await self._kind.as_gpujob(record, writes, self._clock()):
                    await self._pass(key, record, stored, writes).create_first_pods()


class _Controller(Controller):
    """A controller with a companion task, which starts and ends with it."""

    def __init__(
        self,
        reconcile: Callable[[Key], Awaitable[float | None]],
        kind: JobKind[Any],
        companion: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        super().__init__(reconcile, kind.jobs, related=kind.related, workers=_WORKERS)
        self._companion = companion

    async def run(self) -> None:
        companion = asyncio.create_task(self._companion())
        try:
            await super().run()
        finally:
            companion.cancel()
            await asyncio.gather(companion, return_exceptions=True)
