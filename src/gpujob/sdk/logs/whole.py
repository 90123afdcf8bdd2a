"""Reads the whole logs that a job's pods have copied to its claim. See `inpod/log_copy.py`.

That takes a pod of its own and some seconds, so it is done only if the pods' logs lack something.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from gpujob.api.facts.history import is_record
from gpujob.api.facts.outputs import claim_of
from gpujob.api.facts.phases import has_run
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.facts.ranks import rank_of
from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.inpod.launch import LOG_IS_KEPT
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.logs import missing
from gpujob.sdk.logs.attempts import Attempts, may_hold
from gpujob.sdk.logs.cursor import UNSTAMPED, Cursor, RawLine
from gpujob.sdk.logs.lines import LogLine, Selection, Source
from gpujob.sdk.logs.pods import LoggingContainer, LoggingPod
from gpujob.sdk.outputs.runs import NoOutputs, open_run
from gpujob.sdk.remote.pod_files import PodShell

_AT_ONCE = 8
_CHECK_SECONDS = 5  # The claim is quicker than a node that takes longer to send a log's start.
_ALL_CHUNKS_BYTES = 32 << 20  # A merge holds one chunk of every rank.
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 16, 4 << 20
_BATCH_BYTES = 1 << 14
_SEAM = timedelta(seconds=2)
_SEAM_LINES = 10_000

_LIST = 'cd "$1" 2>/dev/null || exit 0; find . -name "*.log" -type f -exec stat -c "%s %n" {} +'
# The size, and a name of the task, index, RANK variable, attempt and the container's start.
_FILE = re.compile(r"^(\d+) \./(([-a-z0-9]+)\.(\d+)\.(\d*)\.(\d+)\.(\d+)\.log)$", re.MULTILINE)
# `PodShell` puts ./ before each argument.
_READ = 'tail -c +"${2#./}" "$1" | head -c "${3#./}"'
_MEASURE_TAIL = 'tail -n "${2#./}" "$1" | wc -lc; wc -c < "$1"'


@dataclass(frozen=True, slots=True)
class LogFile:
    """What one container printed in one attempt. With no Python, it has its later attempts too."""

    source: Source
    path: str
    size: int
    began: int


@dataclass(frozen=True)
class WholeLogs:
    job: GpuJob
    files: Sequence[LogFile]
    """In the order of their attempts."""
    _shell: PodShell | None
    _turns: asyncio.Semaphore

    async def lines(
        self, files: Sequence[LogFile], *, tail: int | None = None, cursor: type[Cursor] = Cursor
    ) -> AsyncGenerator[list[LogLine]]:
        """The lines of these files of one rank. With `tail`, at least so many of the last."""
        for file, start, end in await self._ranges(files, tail):
            reading = cursor()
            # With no status, a line is of its file's attempt until a supervisor's mark says more.
            attempts = Attempts(replace(self.job, status=None), file.source, is_supervised=True)
            async with aclosing(self._batches(file.path, start, end)) as batches:
                async for batch in batches:
                    yield attempts.divide(reading.feed(batch, 0))
            yield attempts.divide(reading.finish())

    async def _ranges(
        self, files: Sequence[LogFile], tail: int | None
    ) -> list[tuple[LogFile, int, int]]:
        if tail is None:
            return [(file, 0, file.size) for file in files]
        ranges = []
        for file in reversed(files):
            if tail <= 0:
                break
            # Some lines are a supervisor's marks, or the note of a gap.
            answer = await self._ask(_MEASURE_TAIL, file.path, str(tail + 16))
            lines, length, size = map(int, answer.split())
            ranges.append((file, max(0, size - length) if lines > tail else 0, size))
            tail -= max(0, lines - 16)
        return ranges[::-1]

    async def _batches(self, path: str, start: int, end: int) -> AsyncGenerator[bytes]:
        """The file's bytes, a chunk for each request, so that no connection waits on the reader."""
        ranks = len({(file.source.task, file.source.index) for file in self.files})
        size = min(max(_ALL_CHUNKS_BYTES // ranks, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        for offset in range(start, end, size):
            chunk = await self._ask(_READ, path, str(offset + 1), str(min(size, end - offset)))
            for at in range(0, len(chunk), _BATCH_BYTES):
                yield chunk[at : at + _BATCH_BYTES]
                await asyncio.sleep(0)  # A whole chunk would keep other tasks waiting.

    async def _ask(self, script: str, *arguments: str) -> bytes:
        assert self._shell
        parts: list[bytes] = []

        async def collect(data: bytes) -> None:
            parts.append(data)

        async with self._turns:
            await self._shell.run(script, *arguments, out=collect)
        return b"".join(parts)


class Seam:
    """Tells which lines of a pod's log its kept copy lacks, as when the claim has become full.

    The copy has a line's time from a moment before the node's, so times alone would repeat some.
    """

    def __init__(self) -> None:
        self.time: datetime | None = None
        """Of the last kept line."""
        self._last: deque[str] = deque(maxlen=_SEAM_LINES)
        self._texts: set[str] | None = None

    def note(self, kept: Sequence[LogLine]) -> None:
        if kept:
            self.time, self._texts = max(kept[-1].time, self.time or UNSTAMPED), None
            self._last.extend(line.text for line in kept)

    def is_new(self, line: RawLine | LogLine) -> bool:
        if self.time is None or line.time > self.time + _SEAM:
            return True
        self._texts = self._texts or set(self._last)
        return line.time > self.time and line.text not in self._texts


@asynccontextmanager
async def open_logs(client: Client, job: GpuJob) -> AsyncIterator[WholeLogs]:
    """Inside the block, the logs of the job's current run can be read. There may be none."""
    async with AsyncExitStack() as stack:
        shell, files = None, []
        with suppress(NoOutputs):
            shell, run = await stack.enter_async_context(open_run(client, job.namespace, job))
            folder = f"{run.path}/logs"
            files = _files(Job(job), folder, await shell.ask(_LIST, folder))
        yield WholeLogs(job, files, shell, asyncio.Semaphore(_AT_ONCE))


async def is_needed(
    client: Client, job: GpuJob, pods: Iterable[LoggingPod], selection: Selection
) -> bool:
    """Whether the claim may have lines of the selection that the job's pods no longer have."""
    view, status = Job(job), job.status
    is_uncopied = job.spec.tty or all(is_log_private(view, task) for task in view.tasks)
    if not (claim_of(job) and status) or is_uncopied:
        return False
    attempt = selection.attempt_of(job)
    mains = [
        (pod, container)
        for pod in pods
        for container in pod.containers
        if not container.source.container
        and selection.has_source(container.source)
        and (attempt is None or may_hold(job, pod, container.source, attempt))
    ]
    found = [container.source for _, container in mains]
    may_have_logs = has_run(job) or status.attempt or status.failures or is_record(job)
    if may_have_logs and missing.lacks_some(job, selection, found):
        return True
    check = partial(_is_enough, client, job, selection, asyncio.Semaphore(4 * _AT_ONCE))
    return not all(await asyncio.gather(*(check(*main) for main in mains)))


async def _is_enough(
    client: Client,
    job: GpuJob,
    selection: Selection,
    turns: asyncio.Semaphore,
    pod: LoggingPod,
    container: LoggingContainer,
) -> bool:
    """Whether a container's log reaches as far back as the selection. It reads only its start."""
    first = selection.attempt_of(job) or 0
    failures = (f for f in job.status.failures if f.attempt >= first) if job.status else ()
    is_first_container = (
        may_hold(job, pod, container.source, first)
        and not container.state.restarts
        # A pod that has taken over a rank lacks what that rank printed in other pods.
        and not (pod.has_moved and first < container.source.attempt)
        and not any(pod.created and failure.time <= pod.created for failure in failures)
    )
    is_latest = selection.attempt_of(job) is None or not pod.is_supervised
    tail, count = selection.tail if is_latest else None, 0
    chunks = client.logs(
        pod.name,
        namespace=pod.namespace,
        container=container.name,
        timestamps=True,
        tail_lines=tail,
    )
    try:
        async with turns, asyncio.timeout(_CHECK_SECONDS), aclosing(chunks):
            async for chunk in chunks:
                for line in Cursor().feed(chunk, 0)[:1] if not count else ():
                    if selection.since and line.time < selection.since:
                        return True
                    if line.text == LOG_IS_KEPT:
                        return is_first_container
                count += chunk.count(b"\n")
                if count and tail is None:
                    break
    except Forbidden:
        raise
    except (KubeError, TimeoutError):
        return False
    return tail is not None and count >= tail


def _files(job: Job, folder: str, listing: str) -> list[LogFile]:
    files = []
    for size, name, task, index, rank, attempt, began in _FILE.findall(listing):
        number = rank_of(job, int(index), {"RANK": rank})
        pod = job.pod_name(task, int(index))
        source = Source(job.name, pod, task, int(index), number, int(attempt))
        files.append(LogFile(source, f"{folder}/{name}", int(size), int(began)))
    return sorted(files, key=lambda file: (file.source.attempt, file.began))
