"""Warns of a `notify` that names no destination, which only the controller can know."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing, suppress

from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import CAN_NOTIFY, Condition
from gpujob.kube import Client, KubeError
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.jobs import outcome, reading
from gpujob.sdk.warn import warn

_ANSWER_SECONDS = 3


async def warn_of_unknown_destinations(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Wait briefly for the first status of one job for each destination, and pass its news on."""
    for job in {job.spec.notify: job for job in jobs if job.spec.notify}.values():
        with suppress(TimeoutError, KubeError, JobNotFound):
            for condition in await asyncio.wait_for(_conditions(client, job), _ANSWER_SECONDS):
                if condition.type == CAN_NOTIFY:
                    warn(condition.message)


async def _conditions(client: Client, job: GpuJob) -> tuple[Condition, ...]:
    async with aclosing(reading.versions(client, job)) as versions:
        async for version in versions:
            if version.status and outcome.current_phase(version):
                return version.status.conditions
    return ()
