"""`gpujob delete`."""

from typing import TYPE_CHECKING, Any

import click

from gpujob.cli.for_each import acts_on_jobs, for_each

if TYPE_CHECKING:
    from gpujob.api.resource import GpuJob
    from gpujob.sdk.client import AsyncClient, JobRef


@click.command()
@click.option("--ignore-not-found", is_flag=True, help="Pass over a job that does not exist.")
@acts_on_jobs
def delete(ignore_not_found: bool, **choice: Any) -> None:
    """Delete jobs, with their pods and logs."""

    async def act(client: "AsyncClient", job: "JobRef") -> "GpuJob | None":
        from gpujob.sdk.errors import JobNotFound

        try:
            found = await client.get(job)
            await client.delete(found)
        except JobNotFound:
            if ignore_not_found:
                return None
            raise
        return found

    for_each(act, "deleted", **choice)
