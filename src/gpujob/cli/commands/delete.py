"""`gpujob delete`."""

from typing import TYPE_CHECKING, Any

import click

import gpujob
from gpujob.cli.for_each import acts_on_jobs, for_each

if TYPE_CHECKING:
    from gpujob.sdk.client import JobRef


@click.command()
@click.option("--ignore-not-found", is_flag=True, help="Pass over a job that does not exist.")
@acts_on_jobs
def delete(ignore_not_found: bool, **choice: Any) -> None:
    """Delete jobs, with their pods and logs."""

    async def act(client: "gpujob.AsyncClient", job: "JobRef") -> "gpujob.GpuJob | None":
        try:
            found = await client.get(job)
            await client.delete(found)
        except gpujob.JobNotFound:
            if ignore_not_found:
                return None
            raise
        return found

    for_each(act, "deleted", **choice)
