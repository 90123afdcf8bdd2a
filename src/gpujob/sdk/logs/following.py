"""A job's output and its changes, as they happen, until the job is over."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from gpujob.api.facts.ranks import task_and_index
from gpujob.api.job import Job
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Failure
from gpujob.kube import Client, KubeError
from gpujob.runtime import Changed, Deleted, ListComplete, Listed
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import Target
from gpujob.sdk.logs import missing
from gpujob.sdk.logs.feeds import Feed
from gpujob.sdk.logs.lines import Gap, LogLine, Selection, Source
from gpujob.sdk.logs.pods import LoggingPod, list_pods
from gpujob.sdk.logs.reader import Reader
from gpujob.sdk.streams import Merger

# How long a log may be silent before we stop waiting for its end. That of a stopped container
# must end soon. A running one is being stopped, or is on a node that will never answer.
_STOPPED_PATIENCE_SECONDS = 20
_RUNNING_PATIENCE_SECONDS = 3
_OWN_FAILURES = ("Error", "OOMKilled")  # With any other reason, the message is the cluster's.

_Item = list[LogLine] | Gap | GpuJob


async def follow_feed(client: Client, feed: Feed, selection: Selection) -> AsyncGenerator[_Item]:
    """The lines of every pod in every attempt, in batches, and each version of the job.

    A version that reports a failure comes after the failed pod's last line. The version in which
    the job is over comes last of all. Raises `JobNotFound` if the job is deleted first.
    """
    async with Merger[_Item]() as items:
        follower = _Follower(client, feed, selection, items)
        items.add(follower.track_pods())
        async for item in items:
            if item:
                yield item
            if isinstance(item, GpuJob) and outcome.is_over(item):
                return


class _Follower:
    """Keeps a reader on each of a job's containers, and merges their lines with its versions."""

    def __init__(
        self, client: Client, feed: Feed, selection: Selection, items: Merger[_Item]
    ) -> None:
        self._client = client
        self._feed = feed
        self._job = job = feed.job
        self._selection = selection
        self._items = items
        self._readers: dict[str, dict[str, Reader]] = {}  # By pod UID and container.
        self._listed = False
        self._succeeded: set[tuple[int, str]] = set()  # Pods' attempts and names.
        self._failures = set(job.status.failures if job.status else ())

    async def track_pods(self) -> AsyncGenerator[_Item]:
        async with aclosing(self._feed.pods) as events:
            async for event in events:
                match event:
                    case Listed(pod) | Changed(pod) if self._job.uid in pod.owners:
                        self._notice(pod)
                    case Deleted(pod):
                        self._close(pod.uid)
                    case ListComplete() if not self._listed:
                        self._listed = True
                        self._items.add(self._track_job())
                if not isinstance(event, Listed):  # Each would cost a turn of the event loop.
                    yield []

    async def _track_job(self) -> AsyncGenerator[_Item]:
        try:
            async with aclosing(self._feed.versions) as jobs:
                async for job in jobs:
                    if isinstance(job, Target):
                        raise job.missing()
                    failures = job.status.failures if job.status else ()
                    fresh = [failure for failure in failures if failure not in self._failures]
                    self._failures = set(failures)
                    if fresh or (outcome.is_over(job) and not self._has_seen_all_pods(job)):
                        await self._catch_up_with_pods()
                    for failure in fresh:
                        yield await self._missed_lines(job, failure)
                    if outcome.is_over(job):
                        for gap in await _drain(self._all_readers()):
                            yield gap
                    if outcome.is_over(self._job) and outcome.is_over(job):  # None was seen live.
                        found = [reader.source for reader in self._all_readers()]
                        if gone := missing.of_pods(job, self._selection, found):
                            yield gone
                    yield job
                    self._forget_before(job.status.attempt - 1 if job.status else 0)
        except JobNotFound:
            await _drain(self._all_readers())
            raise

    def _notice(self, pod: LoggingPod) -> None:
        """Start a reader for each of the pod's new containers, and update the others."""
        readers = self._readers.setdefault(pod.uid, {})
        if pod.has_succeeded and pod.containers:
            self._succeeded.add((pod.attempt, pod.name))
        for container in pod.containers:
            if container.name in readers:
                readers[container.name].advance(container.state)
            elif pod.has_moved or self._selection.has_source(container.source):
                tail = None if self._listed else self._selection.tail
                reader = Reader(self._client, self._job, pod, container, self._selection, tail)
                readers[container.name] = reader
                self._items.add(reader.follow())

    def _has_seen_all_pods(self, job: GpuJob) -> bool:
        """Whether the watch has shown every pod of a job that is over.

        If so they need not be listed again, which saves a sweep one list for each job.
        """
        if job.resource_version == self._job.resource_version:
            return True  # It was read before the pods were listed.
        latest = job.status.attempt if job.status else 0
        return sum(attempt == latest for attempt, _ in self._succeeded) == Job(job).replicas

    async def _catch_up_with_pods(self) -> None:
        """List the pods, since the job's watch may know of one that the pods' has yet to show."""
        vanished = set(self._readers)
        with suppress(KubeError):
            for pod in await list_pods(self._client, self._job):
                self._notice(pod)
                vanished.discard(pod.uid)
            for uid in vanished:
                self._close(uid)

    def _close(self, uid: str) -> None:
        for reader in self._readers.get(uid, {}).values():
            reader.close()

    async def _missed_lines(self, job: GpuJob, failure: Failure) -> list[LogLine]:
        """The failed pod's last lines from the status, if a restart deleted it unread."""
        if failure.exit_code is None or failure.reason not in _OWN_FAILURES:
            return []
        readers = [
            reader
            for reader in self._all_readers()
            if reader.pod.name == failure.pod
            and (reader.pod.is_supervised or reader.source.attempt == failure.attempt)
            and (reader.pod.created or failure.time) <= failure.time
        ]
        stopped = [reader for reader in readers if reader.state.stopped or reader.is_closed]
        await _drain(stopped)
        if readers and all(reader.has_read_all for reader in stopped):
            return []
        source = _source_of(job, failure)
        if readers and failure.index is None:
            source = replace(readers[-1].source, attempt=failure.attempt)
        if not source or not self._selection.has_source(source):
            return []
        for reader in stopped:
            reader.close()  # If it got through later, it would repeat these lines.
        shown = {text for reader in readers for text in reader.recent}
        texts = printable(failure.message).splitlines()
        last_shown = max((n for n, text in enumerate(texts) if text and text in shown), default=-1)
        missed = filter(self._selection.has_text, texts[last_shown + 1 :])
        return [LogLine(source, failure.time, text) for text in missed]

    def _all_readers(self) -> list[Reader]:
        return [reader for readers in self._readers.values() for reader in readers.values()]

    def _forget_before(self, attempt: int) -> None:
        self._readers = {
            uid: readers
            for uid, readers in self._readers.items()
            if any(not r.is_closed or r.source.attempt >= attempt for r in readers.values())
        }


async def _drain(readers: list[Reader]) -> list[Gap]:
    """Wait for the ends of these logs, and return a gap for each that never comes."""

    async def drain(reader: Reader) -> Gap | None:
        if not reader.state.stopped:
            await reader.drain(_RUNNING_PATIENCE_SECONDS)
        if reader.state.stopped and not await reader.drain(_STOPPED_PATIENCE_SECONDS):
            return Gap(reader.source, "its node does not answer")
        return None

    return list(filter(None, await asyncio.gather(*map(drain, readers))))


def _source_of(stored: GpuJob, failure: Failure) -> Source | None:
    """The source of a pod that came and went unseen.

    If a plugin numbered it, its rank went with it, and its index stands in.
    """
    if not (place := task_and_index(Job(stored), failure)):
        return None
    task, index = place
    return Source(stored.name, failure.pod, task, index, index, failure.attempt)
