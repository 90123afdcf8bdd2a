"""Reads the ends of logs that the controller saved before a restart."""

from gpujob.api.facts import kept_logs
from gpujob.api.facts.kept_logs import KeptLog
from gpujob.api.types.resource import GpuJob
from gpujob.kube import SECRETS, Client, NotFound
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.cursor import Cursor
from gpujob.sdk.logs.lines import Gap, LogLine, Selection, Source


async def read(client: Client, job: GpuJob, attempt: int | None = None) -> list[KeptLog]:
    """The kept logs, or an attempt's, oldest first. Raises `Forbidden` with no right to Secrets."""
    if not (job.status and (job.status.attempt or job.status.failures)):
        return []
    try:
        secret = await client.get(SECRETS, kept_logs.secret_name(job), namespace=job.namespace)
    except NotFound:
        return []
    data, prefix = secret.get("data", {}), "" if attempt is None else kept_logs.key_prefix(attempt)
    logs = (kept_logs.unpack(data[key]) for key in sorted(data) if key.startswith(prefix))
    return [log for log in logs if log]


def source_of(job: GpuJob, log: KeptLog) -> Source:
    return Source(job.name, log.pod, log.task, log.index, log.rank, log.attempt, log.container)


def items(job: GpuJob, log: KeptLog, selection: Selection) -> list[LogLine | Gap]:
    """A kept log's lines, after a gap if the selection reaches back further than they do."""
    cursor = Cursor()
    attempts = Attempts(job, source_of(job, log), log.is_supervised)
    divided = attempts.divide([*cursor.feed(log.data, 0), *cursor.finish()])
    lines = [line for line in divided if line.source.attempt == log.attempt]
    has_enough = (
        log.is_whole
        or (selection.tail is not None and selection.tail <= len(lines))
        or (selection.since and lines and lines[0].time < selection.since)
    )
    if has_enough:
        return [*lines]
    words = f"only the end of the log of pod {log.pod} was kept from attempt {log.attempt}"
    return [Gap(None, words), *lines]
