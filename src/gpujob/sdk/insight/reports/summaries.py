"""The report of `list`: one row for each job."""

from datetime import datetime, timedelta

import msgspec

from gpujob.api.facts import sweeps
from gpujob.api.facts.history import is_record
from gpujob.api.facts.hold import current_hold, restart_arguments
from gpujob.api.facts.milestones import has_ended
from gpujob.api.facts.phases import NO_STATUS, is_unanswered, seconds_run, stop_time
from gpujob.api.job import Job
from gpujob.api.names import USER_ANNOTATION
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.first_cause import fatal_failure
from gpujob.api.reasons.waiting import SchedulerMessage, Waiting, WaitReason
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.status import SUSPENDED, Failure, Phase, Status
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.formatting import duration
from gpujob.sdk.jobs.reading import decode_job

_SUSPENDED = (Phase.ABORTED, SUSPENDED)


class Held(Result, frozen=True):
    since: datetime
    until: datetime
    """When the job fails, unless it is restarted."""
    gpus: int
    cause: Cause | None
    """What it would fail with."""
    first_cause: Failure | None
    command: str
    """What makes it go on, from the folder of its code."""

    def advice(self, now: datetime) -> str:
        """The time left and the command, in one line."""
        return f"{duration(self.until - now)} left for: {self.command}"


class Summary(Result, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    created: datetime | None
    phase: Phase | None = None
    """None until a controller has seen the job."""
    gpus: int = 0
    replicas: int = 0
    running: int = 0
    succeeded: int = 0
    restarts: int = 0
    message: str = ""
    """Why it waits or ended, in fewer words than the status has."""
    gpu_resources: tuple[str, ...] = ()
    """The resources of no known vendor that count among its GPUs."""
    suspended: bool = False
    """Whether a suspension is why it is Aborting or Aborted."""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    reason: str = ""
    """Why it restarts or has stopped, in one word for programs."""
    waiting: Waiting | None = None
    """Why it waits, as data. None when nothing does."""
    user: str = ""
    """Who submitted it, by their own account."""
    commit: str = ""
    dirty: bool = False
    snapshot: str = ""
    """The digest of its code. `commit` and `dirty` say what git knew of that folder."""
    parameters: dict[str, str] = msgspec.field(default_factory=dict)
    """Its values in a sweep."""
    ended: datetime | None = None
    seconds_run: int = 0
    """How long the attempts that have ended ran. The present one has run since `running_since`."""
    running_since: datetime | None = None
    deleted: bool = False
    """Whether the job is gone, and this comes from the history."""
    held: Held | None = None
    """While it is Held: why, until when, and how it goes on."""

    @property
    def prominence(self) -> tuple[int, float]:
        """A sort key: running jobs by size, waiting ones by age, then the newest of the rest."""
        created = self.created.timestamp() if self.created else 0
        if self.phase is Phase.RUNNING:
            return 0, -self.gpus
        return (1, created) if self.phase is None or self.phase.keeps_pods else (2, -created)

    def time_run(self, now: datetime) -> str:
        """How long the job has run, or nothing if it never has."""
        ran = timedelta(seconds=self.seconds_run) + (now - (self.running_since or now))
        return duration(ran) if ran or self.phase is Phase.SUCCEEDED else ""


class _Named(msgspec.Struct):
    metadata: Metadata


def read_summary(data: msgspec.Raw) -> Summary:
    """A job's row, from JSON. One that cannot be decoded gets a row too, so that it is noticed."""
    try:
        return summary_of(decode_job(data))
    except msgspec.ValidationError as error:
        named = _identity(msgspec.json.decode(data, type=_Named).metadata)
        return msgspec.structs.replace(named, message=f"Cannot be read: {error}")


def summary_of(stored: GpuJob) -> Summary:
    """The job's row in `gpujob list`."""
    job, status = Job(stored), stored.status or NO_STATUS
    unanswered, code = is_unanswered(stored), stored.spec.code
    return msgspec.structs.replace(
        _identity(stored.metadata),
        phase=stored.status.phase if stored.status else None,
        gpus=job.gpus if unanswered else status.gpus,
        replicas=job.spec.total_replicas,
        running=sum(task.running for task in status.tasks),
        succeeded=sum(task.succeeded for task in status.tasks),
        restarts=status.restarts,
        message="No controller has answered yet" if unanswered else _message(status),
        gpu_resources=job.added_gpus,
        suspended=stored.suspended,
        reason="" if unanswered else status.reason,
        waiting=None if unanswered else status.waiting,
        commit=code.commit if code else "",
        dirty=bool(code and code.dirty),
        snapshot=code.digest if code else "",
        parameters=sweeps.parameters(stored),
        ended=stop_time(status) if has_ended(stored) else None,
        seconds_run=seconds_run(status),
        running_since=status.running_time if status.phase.is_active else None,
        deleted=is_record(stored),
        held=held_of(stored),
    )


def _identity(metadata: Metadata) -> Summary:
    return Summary(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        created=metadata.creation_timestamp,
        labels=metadata.labels,
        user=metadata.annotations.get(USER_ANNOTATION, ""),
    )


def _message(status: Status) -> str:
    if status.phase is Phase.SUCCEEDED or (status.phase, status.reason) == _SUSPENDED:
        return ""
    waiting = status.waiting or Waiting("")
    if waiting.reason == WaitReason.QUOTA_EXCEEDED and waiting.limits:
        return f"Over the quota {waiting.name} ({waiting.limits})"
    cause = status.failures[-1] if status.failures else None
    if status.reason == CauseReason.POD_FAILED and cause and cause.exception:
        who = cause.pod if cause.rank is None else f"Rank {cause.rank}"
        return f"{who}: {cause.exception}"
    verdict = waiting.scheduler or SchedulerMessage("")
    if verdict.hopeless and verdict.insufficient:
        return f"Too large for any node ({', '.join(verdict.insufficient)})"
    if waiting.reason == WaitReason.NEVER_FITS:
        return "Too large for the cluster"
    return verdict.brief or status.message


def held_of(job: GpuJob) -> Held | None:
    """The report of the job's hold, or None unless the job is Held."""
    if not ((status := job.status) and (hold := current_hold(status))):
        return None
    command = f"gpujob {restart_arguments(job)} -n {job.namespace}"
    return Held(hold.since, hold.until, hold.gpus, status.cause, fatal_failure(job), command)
