"""Fetches what a job's function returned: from rank 0's log, or else from the job's outputs."""

from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.sdk.define.functions import calls
from gpujob.sdk.errors import JobError, JobNotFound
from gpujob.sdk.jobs.history import job_with_logs
from gpujob.sdk.jobs.reading import JobRef, Target, as_job, read_document
from gpujob.sdk.jobs.waiting import wait_for
from gpujob.sdk.logs import Selection
from gpujob.sdk.logs.jobs import logs_of, only_lines
from gpujob.sdk.outputs.access import kept_result


async def read_result(client: Client, target: Target, job: JobRef, timeout: float | None) -> object:
    """Wait for the job to succeed, and return its result. A deleted job's outputs will do."""
    missing: JobError
    try:
        found = as_job(await read_document(client, target))
    except JobNotFound as error:
        missing = error
    else:
        calls.require_function(found)
        [job] = await wait_for(client, [found], Phase.SUCCEEDED, timeout)
        logged = await job_with_logs(client, Target.of(job, target.namespace))
        items = logs_of(client, [logged], Selection.of(ranks=[0], pattern=calls.RESULT_LINE))
        lines = [line.text async for line in only_lines(items)]
        try:
            return calls.result_in(job, lines)
        except JobError as error:
            missing = error
    if text := await kept_result(client, target.namespace, job):
        return calls.parse_result(text)
    raise missing
