"""`gpujob delete`."""

from contextlib import nullcontext, suppress
from typing import Any

import click

import gpujob
from gpujob.cli.for_each import acts_on_jobs, for_each
from gpujob.cli.printing.terminal import say


@click.command()
@click.option("--ignore-not-found", is_flag=True, help="Pass over a job that does not exist.")
@click.option(
    "--finished", is_flag=True, help="Those that have succeeded, failed or been terminated."
)
@click.option("--purge", is_flag=True, help="Also delete their outputs, even of a deleted job.")
@acts_on_jobs
def delete(ignore_not_found: bool, finished: bool, purge: bool, **choice: Any) -> None:
    """Delete jobs and their pods, and their outputs only with --purge."""
    from gpujob.sdk import is_finished

    if finished and (choice["names"] or choice["files"]):
        raise click.UsageError("--finished chooses the jobs itself. Narrow it with -l.")
    choice["everything"] |= finished and choice["selector"] is None

    async def act(
        client: "gpujob.AsyncClient", job: "str | gpujob.GpuJob"
    ) -> "gpujob.GpuJob | None":
        try:
            found = job if isinstance(job, gpujob.GpuJob) and job.uid else await client.get(job)
            await client.delete(found, purge=purge)
        except gpujob.JobNotFound:
            with suppress(gpujob.JobNotFound) if ignore_not_found else nullcontext():
                if not purge:
                    raise
                await client.delete(job, purge=True)
                say(f"Deleted the outputs of {job if isinstance(job, str) else job.name}.")
            return None
        return found

    for_each(act, "deleted", only=is_finished if finished else None, **choice)
