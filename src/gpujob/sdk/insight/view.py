"""Reports that come from watches, for a program that asks again and again."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec

from gpujob.api.facts.history import LABEL as HISTORY_LABEL
from gpujob.api.facts.history import Page, is_record
from gpujob.api.job import Job
from gpujob.api.names import JOB_LABEL
from gpujob.api.pods.reader import read_pod
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.kube import CONFIG_MAPS, PODS, Client, Forbidden, KubeError
from gpujob.runtime import Key
from gpujob.runtime.records import R
from gpujob.sdk import live
from gpujob.sdk.arguments import checked
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight import digests, reads
from gpujob.sdk.insight.digests import Digests
from gpujob.sdk.insight.progress.collect import ProgressReader, Reach
from gpujob.sdk.insight.progress.report import Progress
from gpujob.sdk.insight.progress.tracker import MOST_POINTS
from gpujob.sdk.insight.reports.description import Description, describe, description_of
from gpujob.sdk.insight.reports.overview import Overview, overview_of
from gpujob.sdk.insight.reports.summaries import Summary
from gpujob.sdk.insight.reports.usage import NO_HISTORY, Usage, accounts_of, summed
from gpujob.sdk.insight.why.collect import KnownPods
from gpujob.sdk.insight.why.explanation import Explanation, explain
from gpujob.sdk.jobs import reading
from gpujob.sdk.jobs.history import records_in, warn_of_dropped
from gpujob.sdk.jobs.reading import GPUJOBS, JobEvent, JobRef, Scope, Target
from gpujob.sdk.live import Informers, Query, RawObject, SharedInformer
from gpujob.sdk.logs.feeds import shared_feed
from gpujob.sdk.logs.following import follow_feed
from gpujob.sdk.logs.lines import KEPT_LINES, Gap, LogLine, Selection, moment
from gpujob.sdk.logs.pods import LoggingPod, read_logging_pod
from gpujob.sdk.tasks import stop
from gpujob.sdk.warn import warn

_HEARTBEAT_SECONDS = 5
_ANSWER_SECONDS = 5
_REFUSAL_SECONDS = 30


class AsyncLiveView:
    """Some jobs, their pods and the nodes, kept up to date: `async with client.live() as view`.

    Its methods answer as the client's of the same name do, but from memory. Each kind of object is
    watched from the first question that needs it until the block ends.
    """

    def __init__(
        self,
        client: Client,
        informers: Informers,
        progress: ProgressReader,
        scope: Scope,
        namespace: str,
    ) -> None:
        self._unanswered = ""
        self._client = client
        self._informers = informers
        self._progress = progress
        self._scope = scope
        self._namespace = namespace
        self._used: dict[Query[Any], SharedInformer[Any]] = {}
        self._started: dict[Query[Any], float] = {}
        self._digests = Digests()
        self._heartbeat: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._heartbeat = asyncio.create_task(self._check_connection())
        return self

    async def __aexit__(self, *_: object) -> None:
        heartbeat, self._heartbeat = self._heartbeat, None
        unused = [task for each in self._used.values() for task in self._informers.release(each)]
        self._used = {}
        await stop(*filter(None, [heartbeat]), *unused)

    @property
    def outage(self) -> str:
        """Why the answers may be old. Empty while the cluster answers and every watch is open."""
        failures = (informer.watcher.failure for informer in self._used.values())
        return self._unanswered or str(next(filter(None, failures), ""))

    async def changes(self) -> AsyncGenerator[JobEvent]:
        """A list of the jobs and then each change. `summary_of` turns a job into its row."""
        async with aclosing(self._informers.job_events(self._scope)) as events:
            async for event in events:
                yield event

    @checked
    async def summaries(self, *, history: bool = False) -> list[Summary]:
        """Each job's row, by namespace and name. With `history`, deleted jobs follow."""
        rows = self._digests.summaries(await self._jobs())
        return rows + [record.summary for record in await self._deleted()] if history else rows

    @checked
    async def get(
        self, name: str, *, namespace: str | None = None, uid: str = "", history: bool = False
    ) -> GpuJob:
        """One of the view's jobs. With `history`, a deleted job's record will do.

        With `uid`, another job of the same name will not.
        """
        target = Target(namespace or self._namespace, name, uid)
        known = (await self._jobs()).store.get(key := Key(target.namespace, name))
        if known and uid in ("", known.uid):
            return reading.read_job(known.data)
        with suppress(Forbidden):
            for row, _, page in await self._deleted() if history else ():
                if (row.namespace, row.name) == key and uid in ("", row.uid):
                    records = records_in(page, Scope(None), set())
                    return next(record for record in records if record.uid == row.uid)
        raise target.missing()

    async def overview(self, *, early: bool = False) -> Overview:
        """The jobs, and the GPUs in use on each node.

        With `early` it answers during a long first list, and says that more will come.
        """
        jobs = await self._jobs(partly=early)
        cluster = await self._cluster_use(self._namespace)
        rows, now = self._digests.summaries(jobs), datetime.now(UTC)
        avoided = await reads.avoided_nodes_from(self._node_faults, self._namespace)
        return overview_of(
            rows, cluster, self._namespace, now, jobs.is_synced, self.outage, avoided
        )

    @checked
    async def why(self, job: JobRef, *, read_stacks: bool = True) -> Explanation:
        """Why the job waits, failed or is silent.

        Reading a silent job's stacks runs a program in its pods, which keeps it from being idle.
        Without `read_stacks`, one runs only if a log says that a rank has reached a breakpoint.
        """
        found = await self._get(job)
        pods = await self._pod_records([found])
        known = None if pods is None else KnownPods(pods, await self._logging_pods(found))
        return await explain(self._client, found, self._cluster_use, known, read_stacks=read_stacks)

    @checked
    async def describe(self, job: JobRef, *, read_log: bool = True) -> Description:
        """The job with its attempts, the state of each rank, and its GPU time so far.

        Without `read_log` it asks the cluster nothing, and the present attempt's time is unknown.
        """
        found = await self._get(job)
        pods = reads.of_this_attempt(found, await self._pod_records([found]))
        if not read_log:
            return description_of(found, pods, datetime.now(UTC))
        return await describe(self._client, found, pods)

    @checked
    async def usage(
        self, *, by: str = "job", since: str | timedelta | datetime | None = None
    ) -> Usage:
        """GPU-hours, useful and lost, by `job`, `namespace`, `user`, `day` or `label:KEY`."""
        start = moment(since)
        accounts, active = self._digests.accounts((await self._jobs()).records)
        accounts += accounts_of(active, await self._pod_records(active), datetime.now(UTC))
        try:
            accounts += [record.account for record in await self._deleted()]
            warn_of_dropped(await self._history_pages(), start)
        except Forbidden:
            warn(NO_HISTORY)
        return summed(accounts, by, start)

    @checked
    async def progress(
        self,
        *jobs: JobRef,
        rank: int | None = None,
        tail: int | None = KEPT_LINES,
        points: int = MOST_POINTS,
    ) -> list[Progress]:
        """Each job's step, time left and metrics, with at most so many `points` in a curve.

        It reads a log's last `tail` lines, and from then on only what the log has gained. With a
        lowered `tail`, it starts no pod to read the logs that a job has kept on a claim.
        """
        found = [await self._get(job) for job in jobs]
        pods = {j.uid: await self._logging_pods(j) for j in found}
        uses_claim = tail is None or tail >= KEPT_LINES
        reach = Reach(tail, uses_claim, is_remembered=True, points=points)
        return await self._progress.read(found, pods, rank, reach)

    @checked
    async def follow(
        self,
        job: JobRef,
        *,
        tasks: Collection[str] = (),
        ranks: Collection[int] = (),
        pattern: str | re.Pattern[str] | None = None,
        tail: int | None = None,
        redraws: bool = False,
    ) -> AsyncGenerator[list[LogLine] | Gap]:
        """The job's lines until it is over, as `logs_all` follows them, but on shared watches."""
        found = await self._get(job)
        selection = Selection.of(tasks, ranks, pattern, tail, redraws)
        selection.check([found], follow=True)
        pods, jobs = await self._pod_informer(found), await self._jobs()
        feed = shared_feed(found, jobs, pods)
        async with aclosing(follow_feed(self._client, feed, selection)) as items:
            async for item in items:
                if not isinstance(item, GpuJob):
                    yield item

    async def _watching(self, query: Query[R], *, partly: bool = False) -> SharedInformer[R]:
        """The query's informer, once it has its list. Errors are retried, a refusal seldom."""
        if not self._heartbeat:
            raise JobError("a live view works only inside its `with` block")
        known = self._used.get(query)
        is_recent = time.monotonic() < self._started.get(query, 0) + _REFUSAL_SECONDS
        if not known or (known.error and not (isinstance(known.error, Forbidden) and is_recent)):
            self._started[query] = time.monotonic()
            known = self._used[query] = self._informers.acquire(query)
        await known.ready(partly=partly)
        return known

    async def _jobs(self, *, partly: bool = False) -> SharedInformer[RawObject]:
        with reading.needing_the_crd():
            return await self._watching(live.jobs_in(self._scope), partly=partly)

    async def _get(self, job: JobRef) -> GpuJob:
        """The job from memory, or from the cluster if it is too new or outside the view."""
        if isinstance(job, GpuJob) and is_record(job):
            return job
        target = Target.of(job, self._namespace)
        known = (await self._jobs()).store.get(Key(target.namespace, target.name))
        if known and target.uid in ("", known.uid):
            return reading.read_job(known.data)
        return reading.as_job(await reading.read_document(self._client, target))

    async def _pod_informer(self, job: GpuJob) -> SharedInformer[RawObject]:
        namespace = job.namespace if self._scope.namespace else None
        return await self._watching(Query(PODS, live.read_raw, namespace, JOB_LABEL))

    async def _pods(self, job: GpuJob) -> list[RawObject]:
        return (await self._pod_informer(job)).store.by_index("owner", job.uid)

    async def _logging_pods(self, job: GpuJob) -> list[LoggingPod]:
        by_name = {job.name: Job(job)}
        return [read_logging_pod(pod.data, by_name) for pod in await self._pods(job)]

    async def _pod_records(self, jobs: Iterable[GpuJob]) -> list[Pod] | None:
        """The jobs' pods, or None if the user may not list pods."""
        with suppress(Forbidden):
            return [read_pod(pod.data) for job in jobs for pod in await self._pods(job)]
        return None

    async def _history_pages(self) -> list[Page]:
        query = Query(CONFIG_MAPS, Page.read, self._scope.namespace, HISTORY_LABEL)
        return list((await self._watching(query)).store)

    async def _deleted(self) -> list[digests.DeletedJob]:
        pages, jobs = await self._history_pages(), await self._jobs()
        return self._digests.deleted(pages, self._scope, {job.uid for job in jobs.records})

    async def _cluster_use(self, namespace: str) -> reads.ClusterUse:
        async def records(query: Query[R]) -> list[R] | None:
            informer = await reads.if_allowed(self._watching(query))
            return list(informer.store) if informer else None

        return await reads.cluster_use_from(self._client, records, namespace)

    async def _node_faults(self, namespace: str | None) -> list[bytes]:
        query = Query(CONFIG_MAPS, live.read_raw, namespace, fields=reads.NODE_FAULTS)
        return [bytes(raw.data) for raw in (await self._watching(query)).store]

    async def _check_connection(self) -> None:
        """Ask the cluster now and then, and note while it does not answer.

        A watch on a dead connection is only silent, and old data must not pass for new.
        """
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            pages = self._client.pages(
                GPUJOBS, namespace=self._scope.namespace, page_size=1, into=msgspec.Raw
            )
            try:
                async with asyncio.timeout(_ANSWER_SECONDS), aclosing(pages):
                    await anext(pages)
                self._unanswered = ""
            except (KubeError, TimeoutError) as error:
                self._unanswered = str(error) or "the cluster does not answer"
