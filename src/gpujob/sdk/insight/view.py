"""Reports that come from watches, for a program that asks again and again."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec

from gpujob.api.facts.history import LABEL as HISTORY_LABEL
from gpujob.api.facts.history import Page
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
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.progress.collect import Progress, ProgressReader
from gpujob.sdk.insight.reports.description import Description, describe
from gpujob.sdk.insight.reports.overview import Overview, overview_of
from gpujob.sdk.insight.reports.summaries import Summary, read_summary
from gpujob.sdk.insight.reports.usage import NO_HISTORY, Usage, had_stopped, usage_of
from gpujob.sdk.insight.why.explanation import Explanation, explain
from gpujob.sdk.jobs import history, reading
from gpujob.sdk.jobs.reading import GPUJOBS, JobEvent, JobRef, Scope, Target
from gpujob.sdk.live import Informers, Query, RawObject, SharedInformer
from gpujob.sdk.logs.lines import KEPT_LINES, moment
from gpujob.sdk.logs.pods import read_logging_pod
from gpujob.sdk.warn import warn

_HEARTBEAT_SECONDS = 5
_ANSWER_SECONDS = 5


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
        self.outage = ""
        """Why the answers may be old. Empty while the cluster answers."""
        self._client = client
        self._informers = informers
        self._progress = progress
        self._scope = scope
        self._namespace = namespace
        self._used: dict[Query[Any], SharedInformer[Any]] = {}
        self._summaries: dict[tuple[str, str], Summary] = {}  # By UID and resource version.
        self._heartbeat: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._heartbeat = asyncio.create_task(self._check_connection())
        return self

    async def __aexit__(self, *_: object) -> None:
        heartbeat, self._heartbeat = self._heartbeat, None
        unused = [task for each in self._used.values() for task in self._informers.release(each)]
        self._used = {}
        await live.stop(*filter(None, [heartbeat]), *unused)

    async def changes(self) -> AsyncGenerator[JobEvent]:
        """A list of the jobs and then each change. `summary_of` turns a job into its row."""
        async with aclosing(self._informers.job_events(self._scope)) as events:
            async for event in events:
                yield event

    async def summaries(self) -> list[Summary]:
        """Each job's row, by namespace and name."""
        return self._summarize((await self._jobs()).records)

    async def overview(self, *, early: bool = False) -> Overview:
        """The jobs, and the GPUs in use on each node.

        With `early` it answers during a long first list, and says that more will come.
        """
        jobs = await self._jobs(partly=early)
        cluster = await self._cluster_use(self._namespace)
        rows, now = self._summarize(jobs.records), datetime.now(UTC)
        avoided = await reads.avoided_nodes_from(self._node_faults, self._namespace)
        return overview_of(
            rows, cluster, self._namespace, now, jobs.is_synced, self.outage, avoided
        )

    @checked
    async def why(self, job: JobRef) -> Explanation:
        """Why the job waits, failed or is silent."""
        return await explain(self._client, await self._get(job), self._cluster_use)

    @checked
    async def describe(self, job: JobRef) -> Description:
        """The job with its attempts, the state of each rank, and its GPU time so far."""
        found = await self._get(job)
        pods = reads.of_this_attempt(found, await self._pod_records([found]))
        return await describe(self._client, found, pods)

    @checked
    async def usage(
        self, *, by: str = "job", since: str | timedelta | datetime | None = None
    ) -> Usage:
        """GPU-hours, useful and lost, by `job`, `namespace`, `user` or `label:KEY`."""
        start, jobs = None if since is None else moment(since), []
        for raw in (await self._jobs()).records:
            with suppress(msgspec.ValidationError):
                jobs.append(reading.decode_job(raw.data))
        pods = await self._pod_records(jobs)
        jobs += await self._deleted_jobs({job.uid for job in jobs}, start)
        jobs = [job for job in jobs if not (start and had_stopped(job, start))]
        return usage_of(jobs, pods, by, datetime.now(UTC))

    @checked
    async def progress(self, *jobs: JobRef, rank: int | None = None) -> list[Progress]:
        """Each job's step, time left and metrics. It reads only what the logs have gained."""
        found, pods = [await self._get(job) for job in jobs], {}
        for job in found:
            by_name = {job.name: Job(job)}
            pods[job.uid] = [read_logging_pod(pod.data, by_name) for pod in await self._pods(job)]
        return await self._progress.read(found, pods, rank, KEPT_LINES)

    async def _watching(self, query: Query[R], *, partly: bool = False) -> SharedInformer[R]:
        """The query's informer, once it has its list. A failure is retried, unless Forbidden."""
        if not self._heartbeat:
            raise JobError("a live view works only inside its `with` block")
        known = self._used.get(query)
        if not known or (known.error and not isinstance(known.error, Forbidden)):
            known = self._used[query] = self._informers.acquire(query)
        await known.ready(partly=partly)
        return known

    async def _jobs(self, *, partly: bool = False) -> SharedInformer[RawObject]:
        with reading.needing_the_crd():
            return await self._watching(live.jobs_in(self._scope), partly=partly)

    async def _get(self, job: JobRef) -> GpuJob:
        """The job from memory, or from the cluster if it is too new or outside the view."""
        target = Target.of(job, self._namespace)
        known = (await self._jobs()).store.get(Key(target.namespace, target.name))
        if known and target.uid in ("", known.uid):
            return reading.read_job(known.data)
        return reading.as_job(await reading.read_document(self._client, target))

    async def _pods(self, job: GpuJob) -> list[RawObject]:
        namespace = job.namespace if self._scope.namespace else None
        pods = await self._watching(Query(PODS, live.read_raw, namespace, JOB_LABEL))
        return pods.store.by_index("owner", job.uid)

    async def _pod_records(self, jobs: Iterable[GpuJob]) -> list[Pod] | None:
        """The jobs' pods, or None if the user may not list pods."""
        with suppress(Forbidden):
            return [read_pod(pod.data) for job in jobs for pod in await self._pods(job)]
        return None

    async def _deleted_jobs(self, existing: set[str], since: datetime | None) -> list[GpuJob]:
        try:
            query = Query(CONFIG_MAPS, Page.read, self._scope.namespace, HISTORY_LABEL)
            pages = list((await self._watching(query)).store)
        except Forbidden:
            warn(NO_HISTORY)
            return []
        history.warn_of_dropped(pages, since)
        return [
            record
            for page in history.newest_first(pages, since)
            for record in history.records_in(page, self._scope, existing)
        ]

    async def _cluster_use(self, namespace: str) -> reads.ClusterUse:
        async def records(query: Query[R]) -> list[R] | None:
            informer = await reads.if_allowed(self._watching(query))
            return list(informer.store) if informer else None

        return await reads.cluster_use_from(self._client, records, namespace)

    async def _node_faults(self, namespace: str | None) -> list[bytes]:
        query = Query(CONFIG_MAPS, live.read_raw, namespace, fields=reads.NODE_FAULTS)
        return [bytes(raw.data) for raw in (await self._watching(query)).store]

    def _summarize(self, jobs: Iterable[RawObject]) -> list[Summary]:
        """Each job's row. Only those that have changed since the last call are decoded."""
        known = self._summaries
        versions = (((job.uid, job.resource_version), job) for job in jobs)
        self._summaries = {key: known.get(key) or read_summary(job.data) for key, job in versions}
        return sorted(self._summaries.values(), key=lambda row: (row.namespace, row.name))

    async def _check_connection(self) -> None:
        """Ask the cluster now and then, and set `outage` while it does not answer.

        A watch retries in silence, and old data must not pass for new.
        """
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            pages = self._client.pages(
                GPUJOBS, namespace=self._scope.namespace, page_size=1, into=msgspec.Raw
            )
            try:
                async with asyncio.timeout(_ANSWER_SECONDS), aclosing(pages):
                    await anext(pages)
                self.outage = ""
            except (KubeError, TimeoutError) as error:
                self.outage = str(error) or "the cluster does not answer"
