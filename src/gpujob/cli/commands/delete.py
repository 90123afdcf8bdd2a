"""`gpujob delete`."""

from typing import Any

import click

import gpujob
from gpujob.cli.for_each import acts_on_jobs, for_each


@click.command()
@click.option("--ignore-not-found", is_flag=True, help="Pass over a job that does not exist.")
@click.option(
    "--finished", is_flag=True, help="Those that have succeeded, failed or been terminated."
)
@acts_on_jobs
def delete(ignore_not_found: bool, finished: bool, **choice: Any) -> None:
    """Delete jobs, with their pods and logs."""
    from gpujob.sdk import is_finished

    if finished and (choice["names"] or choice["files"]):
        raise click.UsageError("--finished chooses the jobs itself. Narrow it with -l.")
    choice["everything"] |= finished and choice["selector"] is None

    async def act(
        client: "gpujob.AsyncClient", job: "str | gpujob.GpuJob"
    ) -> "gpujob.GpuJob | None":
        try:
            found = job if isinstance(job, gpujob.GpuJob) and job.uid else await client.get(job)
            await client.delete(found)
        except gpujob.JobNotFound:
            if ignore_not_found:
                return None
            raise
        return found

    for_each(act, "deleted", only=is_finished if finished else None, **choice)
