"""`gpujob scale`."""

from typing import Any

import click

from gpujob.cli.for_each import acts_on_jobs, for_each
from gpujob.cli.parsing import completion


@click.command()
@click.option("--replicas", type=click.IntRange(min=0), required=True, help="How many pods.")
@click.option(
    "--task", shell_complete=completion.tasks, help="The task to scale, in a job that has several."
)
@click.option("--force", is_flag=True, help="Even if a running job would not fit at that size.")
@acts_on_jobs
def scale(replicas: int, task: str | None, force: bool, **choice: Any) -> None:
    """Change how many pods jobs have.

    It warns before it restarts a running job. Without --force it refuses a size that the nodes or
    a quota could never hold, and a restart into a size for which there is no room now. It judges
    by what you may read, and knows nothing of nodes that an autoscaler would add.
    """
    for_each(
        lambda client, job: client.scale(job, replicas, task=task, force=force), "scaled", **choice
    )
