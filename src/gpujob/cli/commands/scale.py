"""`gpujob scale`."""

from typing import Any

import click

from gpujob.cli.for_each import acts_on_jobs, for_each


@click.command()
@click.option("--replicas", type=click.IntRange(min=0), required=True, help="How many pods.")
@click.option("--task", help="The task to scale, in a job that has several.")
@acts_on_jobs
def scale(replicas: int, task: str | None, **choice: Any) -> None:
    """Change how many pods jobs have."""
    for_each(lambda client, job: client.scale(job, replicas, task=task), "scaled", **choice)
