"""Writes a record of each job that ends, and hands the jobs' messages to the notifier.

The record is also what makes a message outlive the job and the controller: its id stays among the
page's `unsent` until the notifier has delivered it. `api.facts.history` describes the store.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

import msgspec
from msgspec.structs import replace

from gpujob.api.facts import history
from gpujob.api.facts.history import MOST_PAGES, PAGE_BYTES, PAGE_RECORDS, Dropped, Index, Page
from gpujob.api.facts.milestones import has_ended, latest_milestone
from gpujob.api.facts.phases import stop_time
from gpujob.api.job import Job
from gpujob.api.names import FIELD_MANAGER
from gpujob.api.types.resource import GpuJob
from gpujob.controller.clock import Clock
from gpujob.controller.kind import BY_JOB, GpuJobKind
from gpujob.controller.notifier import Destinations, Notifier
from gpujob.kube import CONFIG_MAPS, ApiError, Conflict, KubeError, NotFound, Throttled
from gpujob.kube.wire import ObjectMetadata
from gpujob.lifecycle.deletion import status_at_deletion
from gpujob.runtime.backoff import Backoff
from gpujob.runtime.records import key_of

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25  # After a write, so that the next can carry several records.
_MOST_WAITING = MOST_PAGES * PAGE_RECORDS  # In a namespace whose pages cannot be written.


@dataclass
class _Backlog:
    """What one namespace's pages have yet to be told. The jobs are by their milestone's id."""

    jobs: dict[str, GpuJob] = field(default_factory=dict)
    with_message: set[str] = field(default_factory=set)  # Those that the notifier was given.
    sent: set[str] = field(default_factory=set)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class History:
    """Keeps the history of the GpuJobs that one controller serves. No decision depends on it.

    A controller that starts sees every ended job anew, and records those that the pages lack. Only
    the deletion of a job that has not ended must be seen as it happens.
    """

    def __init__(
        self, kind: GpuJobKind, destinations: Destinations, clock: Clock, gpus: tuple[str, ...]
    ) -> None:
        self._kind = kind
        self._client = kind.client
        self._clock = clock
        self._gpus = gpus
        self._destinations = destinations
        self._notifier = Notifier(destinations, clock, self._mark_sent)
        self._backlogs: dict[str, _Backlog] = {}
        self._writers: set[asyncio.Task[None]] = set()
        kind.jobs.observe(self._see)

    @property
    def is_idle(self) -> bool:
        return not any(backlog.jobs or backlog.sent for backlog in self._backlogs.values())

    async def run(self) -> None:
        """Send the messages that an earlier controller left, and then work until cancelled."""
        try:
            backoff = Backoff()
            while self._destinations.folder:
                try:
                    await self._resume_messages()
                    break
                except KubeError as error:
                    logger.warning("Cannot look for unsent messages, retrying: %s", error)
                await asyncio.sleep(backoff.next_delay())
            await asyncio.Event().wait()
        finally:
            for writer in self._writers:
                writer.cancel()
            await asyncio.gather(*self._writers, return_exceptions=True)
            await self._notifier.close()

    async def secure(self, job: GpuJob) -> None:
        """Store the job's record now, if a time to live or an edit may be about to undo its ending.

        It raises in an outage. It returns if the pages are refused, so no job waits for a quota.
        """
        backlog, status = self._backlogs.get(job.namespace), job.status
        if not (backlog and status and has_ended(job)):
            return
        is_edited = status.observed_generation != job.metadata.generation
        if is_edited or job.spec.ttl_seconds_after_finished is not None:
            try:
                await self._write(job.namespace, backlog)
            except ApiError as error:
                if error.status >= 500 or type(error) in (Conflict, Throttled):
                    raise

    def _see(self, old: GpuJob | None, new: GpuJob | None) -> None:
        """Note a change of a job, if it has reached a milestone."""
        if not (job := new or old) or (old and old.metadata.deletion_timestamp):
            return
        if (not new or new.metadata.deletion_timestamp) and not has_ended(job):
            pods = self._kind.pods.store.by_index(BY_JOB, key_of(job))
            try:
                status = status_at_deletion(Job(job, operator_gpus=self._gpus), pods, self._clock())
            except Exception:  # An error here would end the informer, and so every job's passes.
                logger.exception("Cannot record the deletion of %s", key_of(job))
                return
            job = replace(job, status=status)
        milestone = latest_milestone(job)
        if milestone and milestone != (old and latest_milestone(old)):
            jobs = self._backlog(job.namespace).jobs
            jobs[milestone.id] = job
            if len(jobs) > _MOST_WAITING and self._kind.jobs.synced.is_set():
                del jobs[next(iter(jobs))]

    def _mark_sent(self, namespace: str, message_id: str) -> None:
        self._backlog(namespace).sent.add(message_id)

    def _backlog(self, namespace: str) -> _Backlog:
        """The namespace's backlog. A task writes it out for as long as it exists."""
        if namespace not in self._backlogs:
            self._backlogs[namespace] = _Backlog()
            writer = asyncio.create_task(self._keep_writing(namespace))
            self._writers.add(writer)
            writer.add_done_callback(self._writers.discard)
        return self._backlogs[namespace]

    async def _keep_writing(self, namespace: str) -> None:
        backlog, backoff, complaint = self._backlogs[namespace], Backoff(), ""
        while backlog.jobs or backlog.sent:
            try:
                await self._write(namespace, backlog)
                await asyncio.sleep(_PAUSE_SECONDS)
            except Exception as error:
                if isinstance(error, NotFound) and str(error) == complaint:
                    break  # A page that was deleted is missed only once, so this is the namespace.
                if complaint != (complaint := str(error)):
                    logger.warning("Cannot write the history of %s, retrying: %s", namespace, error)
                await asyncio.sleep(backoff.next_delay())
        del self._backlogs[namespace]

    async def _write(self, namespace: str, backlog: _Backlog) -> None:
        async with backlog.writing:
            if not (backlog.jobs or backlog.sent):
                return
            pages = await self._list(namespace)
            jobs, sent = dict(backlog.jobs), set(backlog.sent)
            new = self._not_in(pages, jobs)
            for id_, job in new.items():
                if id_ not in backlog.with_message and self._notifier.send(id_, job):
                    backlog.with_message.add(id_)
            for number, page in enumerate(pages):
                if not sent.isdisjoint(page.index.unsent):
                    left = tuple(id_ for id_ in page.index.unsent if id_ not in sent)
                    index = replace(page.index, unsent=left)
                    pages[number] = await self._store(namespace, page, index)
            await self._append(namespace, pages, new, backlog.with_message - sent)
            for id_ in jobs:
                backlog.jobs.pop(id_, None)
            backlog.with_message -= jobs.keys()
            backlog.sent -= sent

    def _not_in(self, pages: list[Page], jobs: dict[str, GpuJob]) -> dict[str, GpuJob]:
        """The jobs that have no record and have not had one, oldest first."""
        known = {id_ for page in pages for id_ in page.index.ids}
        dropped = pages[-1].index.dropped if pages else None
        return {
            id_: job
            for id_, job in sorted(jobs.items(), key=lambda item: self._time_of(item[1]))
            if id_ not in known and not (dropped and self._time_of(job) <= dropped.until)
        }

    async def _append(
        self, namespace: str, pages: list[Page], jobs: dict[str, GpuJob], unsent: set[str]
    ) -> None:
        """Fill the newest page with these jobs' records, and start further pages as needed."""
        if not jobs:
            return
        by_name = {page.name: page for page in pages}
        index, lines = Index(0, self._time_of(next(iter(jobs.values())))), []
        if pages:
            newest = by_name[pages[-1].name] = await self._get(pages[-1])
            index, lines = newest.index, newest.lines()
        waiting = dict(jobs)
        while waiting:
            ids = _fill(lines, waiting)
            if ids:
                index = replace(
                    index,
                    until=max(index.until, self._time_of(jobs[ids[-1]])),
                    ids=(*index.ids, *ids),
                    unsent=(*index.unsent, *(id_ for id_ in ids if id_ in unsent)),
                )
                name = history.page_name(index.number)
                by_name[name] = await self._store(namespace, by_name.get(name), index, lines)
            oldest = by_name.get(history.page_name(index.number + 1))
            index, lines = _next_index(index, oldest.index if oldest else None), []

    def _time_of(self, job: GpuJob) -> datetime:
        return (job.status and stop_time(job.status)) or self._clock().replace(microsecond=0)

    async def _resume_messages(self) -> None:
        for listed in await self._list(self._kind.namespace):
            if listed.index.unsent:
                page = await self._get(listed)
                for record in filter(None, map(history.read_record, page.lines())):
                    milestone = latest_milestone(record)
                    if milestone and milestone.id in page.index.unsent:
                        self._notifier.send(milestone.id, record, is_resumed=True)

    async def _list(self, namespace: str | None) -> list[Page]:
        """The pages without their records, oldest first."""
        listing = await self._client.list(
            CONFIG_MAPS, namespace=namespace, label_selector=history.LABEL, into=ObjectMetadata
        )
        return history.oldest_first(map(msgspec.json.encode, listing.items))

    async def _get(self, page: Page) -> Page:
        data = await self._client.get(
            CONFIG_MAPS, page.name, namespace=page.namespace, into=msgspec.Raw
        )
        return Page.read(data)

    async def _store(
        self, namespace: str, old: Page | None, index: Index, lines: list[bytes] | None = None
    ) -> Page:
        """Create or change a page. Raises `Conflict` if it has changed since `old` was read."""
        manifest = history.page_manifest(index, lines)
        name = manifest["metadata"]["name"]
        if old:
            manifest["metadata"]["resourceVersion"] = old.resource_version
            write = self._client.patch(
                CONFIG_MAPS,
                name,
                manifest,
                namespace=namespace,
                field_manager=FIELD_MANAGER,
                into=ObjectMetadata,
            )
        else:
            write = self._client.create(
                CONFIG_MAPS,
                manifest,
                namespace=namespace,
                field_manager=FIELD_MANAGER,
                into=ObjectMetadata,
            )
        return Page.read(msgspec.json.encode(await write))


def _fill(lines: list[bytes], waiting: dict[str, GpuJob]) -> list[str]:
    """Move as many records from `waiting` to a page's lines as fit, and return their ids."""
    ids, size = [], sum(map(len, lines)) + len(lines)
    for id_, job in [*islice(waiting.items(), max(0, PAGE_RECORDS - len(lines)))]:
        line = msgspec.json.encode(history.record_of(job))
        if (size := size + len(line) + 1) > PAGE_BYTES and lines:
            break
        lines.append(line)
        ids.append(id_)
        del waiting[id_]
    return ids


def _next_index(full: Index, overwritten: Index | None) -> Index:
    """The index of the page after a full one, which takes the place of the oldest."""
    dropped = full.dropped
    if overwritten:
        dropped = Dropped(
            len(overwritten.ids) + (dropped.records if dropped else 0), overwritten.until
        )
    return Index(full.number + 1, full.until, dropped=dropped)
