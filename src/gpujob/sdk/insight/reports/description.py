"""The report of `describe`: one job in full."""

import shlex
from collections.abc import AsyncGenerator, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from gpujob.api.facts.idleness import idle_seconds
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import CAN_NOTIFY
from gpujob.gang import CONDITION_TYPES
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Fact, Result
from gpujob.sdk.insight.formatting import count, duration, hours, some
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time, live_gpu_time
from gpujob.sdk.insight.reports.ranks import TaskRanks, ranks
from gpujob.sdk.insight.reports.summaries import summary_of
from gpujob.sdk.insight.reports.timeline import Span, spans
from gpujob.sdk.jobs.reading import batches

_WARNINGS = {*CONDITION_TYPES, CAN_NOTIFY} - {"AtomicPlacement"}
_MOST_TASKS = 4
_NOT_ATOMIC = "Not atomic: if only some pods are placed, it gives them back"


class Description(Result, frozen=True):
    job: GpuJob
    time: datetime
    attempts: tuple[Span, ...]
    ranks: tuple[TaskRanks, ...]
    nodes: tuple[str, ...]
    gpu_time: GpuTime
    warnings: tuple[str, ...] = ()
    """What the job asks for and does not get."""

    @property
    def facts(self) -> list[Fact]:
        """What the job is and how it stands, in words."""
        return [Fact(label, text) for label, text in _fields(self) if text]


async def describe_all(client: Client, jobs: Sequence[GpuJob]) -> AsyncGenerator[Description]:
    """Describe jobs that have just been read, with few lists however many they are."""
    batch_of = {job.uid: batch for batch in batches(jobs) for job in batch}
    pods: dict[str, list[Pod] | None] = {}
    for job in jobs:
        if job.uid not in pods:
            pods |= await reads.pods_by_job(client, batch_of[job.uid])
        yield await describe(client, job, pods[job.uid])


async def describe(client: Client, stored: GpuJob, pods: Sequence[Pod] | None) -> Description:
    now = datetime.now(UTC)
    time = await live_gpu_time(client, Job(stored), pods, now)
    return replace(description_of(stored, pods, now), gpu_time=time)


def description_of(stored: GpuJob, pods: Sequence[Pod] | None, now: datetime) -> Description:
    job = Job(stored)
    nodes = tuple(sorted({pod.node for pod in pods or () if pod.node and not pod.has_ended}))
    time = gpu_time(job, pods, now)
    conditions = stored.status.conditions if stored.status else ()
    warnings = tuple(c.message for c in conditions if c.type in _WARNINGS)
    return Description(stored, now, spans(stored, now), ranks(job, pods), nodes, time, warnings)


def _fields(description: Description) -> Iterator[tuple[str, str]]:
    stored, time = description.job, description.gpu_time
    job, spec, status = Job(stored), stored.spec, stored.status
    row = summary_of(stored)
    yield "Message", row.message
    yield "Held", row.held.advice(description.time) if row.held else ""
    yield "Namespace", stored.namespace
    if created := stored.metadata.creation_timestamp:
        yield "Created", f"{created:%Y-%m-%d %H:%M} UTC, {duration(description.time - created)} ago"
    if row.ended:
        yield (
            "Ended",
            f"{row.ended:%Y-%m-%d %H:%M} UTC, {duration(description.time - row.ended)} ago",
        )
    yield "Ran", row.time_run(description.time)
    yield "User", row.user
    yield "Commit", row.commit + (", dirty: with uncommitted changes" if row.dirty else "")
    yield "Snapshot", row.snapshot
    yield "Notify", spec.notify or ""
    yield "Labels", " ".join(f"{key}={value}" for key, value in stored.metadata.labels.items())
    containers = [c for task in job.tasks.values() for c in task.template["spec"]["containers"]]
    yield "Image", some(list(dict.fromkeys(c.get("image", "") for c in containers)))
    yield "Command", shlex.join(word.replace("$$", "$") for word in spec.command)  # As run.
    yield "Plugins", ", ".join(spec.plugins)
    yield "Size", _size(job)
    yield "Spares", _spares(job)
    yield "Nodes", some(description.nodes)
    yield "Queue", spec.queue or ""
    hold = spec.recovery and spec.recovery.hold_on_failure
    limits = {
        f"stalls after {spec.stall_timeout} of silence": spec.stall_timeout,
        f"suspends after {spec.idle_timeout} idle": idle_seconds(spec),
        f"held for {hold} on failure": hold,
        f"deadline of {spec.active_deadline_seconds} s": spec.active_deadline_seconds,
    }
    yield "Limits", ", ".join(text for text, value in limits.items() if value)
    if not status:
        return
    if job.max_retry or status.disruption_count:
        disruptions = count(status.disruption_count, "disruption")
        yield "Restarts", f"{status.retry_count} of {job.max_retry} retries, {disruptions}"
    if time.total:
        yield "GPU-hours", hours(time.total)
    for condition in status.conditions:
        if condition.type == "AtomicPlacement":
            yield "Gang", condition.message if condition.status == "True" else _NOT_ATOMIC
    yield from (("Warning", text) for text in description.warnings)


def _size(job: Job) -> str:
    def pods(task: str) -> str:
        name = "" if len(job.tasks) == 1 else f"{task} "
        each = f" of {count(gpus, 'GPU')}" if (gpus := job.gpus_per_pod[task]) else ""
        return count(job.tasks[task].replicas, f"{name}pod") + each

    total = f", {count(job.gpus, 'GPU')} in all" if job.gpus and job.replicas > 1 else ""
    return some([pods(task) for task in job.tasks], _MOST_TASKS) + total


def _spares(job: Job) -> str:
    spares = job.stored.status.spares if job.stored.status else None
    if not spares:
        return ""
    counts = "" if spares.fallback else f"{spares.running} running, {spares.warm} warm"
    return ". ".join(filter(None, [counts, spares.message]))
