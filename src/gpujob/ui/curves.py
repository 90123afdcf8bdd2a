"""Keeps up with the progress of the jobs that are on a screen, in the background.

A long log takes minutes to read, so a panel never waits for one. It shows what is known so far.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from gpujob import AsyncLiveView, GpuJob, JobError, KubeError, Phase
from gpujob.sdk import collecting_warnings
from gpujob.sdk.insight import Progress, Summary, summary_of
from gpujob.ui.tasks import cancel

_PREVIEW_LINES = 2000
_FIRST_READS_AT_ONCE = 3
_READS_A_SECOND = 10
_PAUSE_SECONDS = 0.5
_UNWANTED_SECONDS = 15


class KnownProgress(NamedTuple):
    progress: Progress | None
    """None if the log cannot be read. `notes` then says why."""
    notes: list[str]
    is_whole: bool


class _Key(NamedTuple):
    uid: str
    points: int
    is_whole: bool


@dataclass
class _Reader:
    task: asyncio.Task[None] = field(init=False)
    wanted: float = 0
    reading: KnownProgress | None = None
    is_polling: bool = False


class Curves:
    def __init__(self, view: AsyncLiveView, announce: Callable[[], None]) -> None:
        self._view, self._announce = view, announce
        self._readers: dict[_Key, _Reader] = {}
        # Whole logs take turns of their own, so that no preview waits for one.
        self._turns = {whole: asyncio.Semaphore(_FIRST_READS_AT_ONCE) for whole in (False, True)}

    def preview(self, job: Summary, points: int) -> KnownProgress | None:
        """The progress from the end of the job's log, or None until that has been read."""
        return self._ask(job, _Key(job.uid, points, is_whole=False))

    def whole(self, job: Summary, points: int) -> KnownProgress | None:
        """The progress from all of the job's logs, or a preview until those have been read."""
        return self._ask(job, _Key(job.uid, points, is_whole=True)) or self.preview(job, points)

    async def forget_unwanted(self) -> None:
        """Stop reading what no panel has asked for lately. It runs until it is cancelled."""
        try:
            while True:
                await asyncio.sleep(_UNWANTED_SECONDS / 3)
                oldest = time.monotonic() - _UNWANTED_SECONDS
                unwanted = [key for key, reader in self._readers.items() if reader.wanted < oldest]
                await cancel([self._readers.pop(key).task for key in unwanted])
        finally:
            await cancel(reader.task for reader in self._readers.values())

    def _ask(self, job: Summary, key: _Key) -> KnownProgress | None:
        if not (reader := self._readers.get(key)):
            reader = self._readers[key] = _Reader()
            reader.task = asyncio.create_task(self._keep_reading(job, key, reader))
        reader.wanted = time.monotonic()
        return reader.reading

    async def _keep_reading(self, row: Summary, key: _Key, reader: _Reader) -> None:
        version, is_deleted = None, False
        while True:
            is_first = reader.reading is None
            try:
                job = await self._view.get(
                    row.name, namespace=row.namespace, uid=row.uid, history=True
                )
                if reader.is_polling or job.resource_version != version:
                    async with self._turns[key.is_whole] if is_first else nullcontext():
                        reader.reading = await self._read(job, key)
                version, is_deleted = job.resource_version, summary_of(job).deleted
                progress = reader.reading and reader.reading.progress
                is_running = bool(job.status and job.status.phase is Phase.RUNNING)
                reader.is_polling = is_running or not progress or progress.read_failed
            except (JobError, KubeError) as error:
                reader.reading, reader.is_polling = (
                    KnownProgress(None, [str(error)], key.is_whole),
                    True,
                )
            if is_first:
                self._announce()
            if is_deleted and not reader.is_polling:
                return
            polling = sum(other.is_polling for other in self._readers.values())
            await asyncio.sleep(max(_PAUSE_SECONDS, reader.is_polling * polling / _READS_A_SECOND))

    async def _read(self, job: GpuJob, key: _Key) -> KnownProgress:
        tail = None if key.is_whole else _PREVIEW_LINES
        with collecting_warnings() as notes:
            [progress] = await self._view.progress(job, tail=tail, points=key.points)
        return KnownProgress(progress, notes, key.is_whole)
