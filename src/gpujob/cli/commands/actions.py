"""`gpujob suspend`, `resume`, `terminate` and `complete`, which take only jobs."""

from typing import Any

import click

from gpujob.cli.for_each import acts_on_jobs, for_each


@click.command()
@acts_on_jobs
def suspend(**choice: Any) -> None:
    """Stop the pods of jobs and free their GPUs, until resumed."""
    for_each(lambda client, job: client.suspend(job), "suspended", **choice)


@click.command()
@acts_on_jobs
def resume(**choice: Any) -> None:
    """Start suspended or aborted jobs again."""
    for_each(lambda client, job: client.resume(job), "resumed", **choice)


@click.command()
@acts_on_jobs
def terminate(**choice: Any) -> None:
    """Stop jobs for good, and keep their status."""
    for_each(lambda client, job: client.terminate(job), "terminated", **choice)


@click.command()
@acts_on_jobs
def complete(**choice: Any) -> None:
    """Stop jobs for good, and count them as Succeeded."""
    for_each(lambda client, job: client.complete(job), "completed", **choice)
