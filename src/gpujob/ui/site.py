"""What all panels share: the cluster, and a signal that something in it has changed."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from gpujob import AsyncClient, AsyncLiveView, GpuJob, JobError, KeptFile, KubeError
from gpujob.sdk import collecting_warnings
from gpujob.ui.curves import Curves
from gpujob.ui.tasks import running

RETRY_SECONDS = 2
_SHORTEST_REST_SECONDS = 0.15
_LONGEST_REST_SECONDS = 0.5


class OutputListing(NamedTuple):
    """A job's outputs, as they were at one time."""

    key: tuple[str, ...]
    time: datetime
    files: list[KeptFile]
    notes: list[str]


class Site:
    def __init__(
        self, client: AsyncClient, view: AsyncLiveView, all_namespaces: bool, flags: str
    ) -> None:
        self.client, self.view = client, view
        self.all_namespaces = all_namespaces
        self.flags = flags
        """For suggested commands, so that they reach the same cluster."""
        self.curves = Curves(view, self._announce_curves)
        self.listing: OutputListing | None = None
        """The latest listing of outputs. Listing takes a pod, and each opened folder needs it."""
        # Each is set once and then replaced, so that no waiter can miss it.
        self._new_jobs, self._new_jobs_or_curves = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async with running(self._follow_jobs()), running(self.curves.forget_unwanted()):
            yield

    async def ticks(self, seconds: float, *, curves: bool = False) -> AsyncIterator[None]:
        """Yields at once, and then when any job has changed or after so many seconds.

        With `curves`, a log's first reading counts as a change. It rests in between for as long as
        the caller worked, so that no panel starves the others.
        """
        while True:
            changed = self._new_jobs_or_curves if curves else self._new_jobs
            began = time.monotonic()
            yield
            worked = time.monotonic() - began
            await asyncio.sleep(min(max(worked, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS))
            with suppress(TimeoutError):
                async with asyncio.timeout(began + seconds - time.monotonic()):
                    await changed.wait()

    async def job(self, namespace: str, name: str, uid: str = "") -> GpuJob:
        """The job, or its record if it is deleted. With `uid`, a namesake will not do."""
        return await self.view.get(name, namespace=namespace, uid=uid, history=True)

    async def versions(self, job: GpuJob, seconds: float) -> AsyncGenerator[GpuJob]:
        """The job at once, and then when it has changed or after so many seconds."""
        version, due = None, 0.0
        async for _ in self.ticks(seconds / 4):
            job = await self.job(job.namespace, job.name, job.uid)
            if job.resource_version != version or time.monotonic() >= due:
                version, due = job.resource_version, time.monotonic() + seconds
                yield job

    def _announce_curves(self) -> None:
        self._new_jobs_or_curves.set()
        self._new_jobs_or_curves = asyncio.Event()

    def _announce_jobs(self) -> None:
        self._new_jobs.set()
        self._new_jobs = asyncio.Event()
        self._announce_curves()

    async def _follow_jobs(self) -> None:
        """Announce each change. A panel meets the same errors, and is the one to show them."""
        while True:
            with suppress(JobError, KubeError):
                await self._warm_up()
                async with aclosing(self.view.changes()) as changes:
                    async for _ in changes:
                        self._announce_jobs()
            await asyncio.sleep(RETRY_SECONDS)

    async def _warm_up(self) -> None:
        """Start the watches that the screens need, so that each shows at once."""
        with collecting_warnings():
            await self.view.overview()
            await self.view.usage()
