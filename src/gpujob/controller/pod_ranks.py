"""Finds the ranks of pods, whose cached records have no variables to tell them by."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gpujob.api.facts.ranks import known_rank, rank_of
from gpujob.api.job import Job, main_container
from gpujob.api.pods.record import Pod
from gpujob.controller.log_probes import AT_ONCE
from gpujob.kube import PODS, Client, NotFound


async def read_ranks(client: Client, job: Job, pods: Sequence[Pod]) -> dict[str, int]:
    """Each pod's rank, by UID. That takes a request where a plugin numbers several tasks' pods."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def rank(pod: Pod) -> int:
        if (known := known_rank(job, pod.index)) is not None:
            return known
        variables, annotations = {}, {}
        with suppress(NotFound):
            async with turns:
                found = await client.get(PODS, pod.name, namespace=pod.namespace)
            env = main_container(found).get("env", ())
            variables = {entry["name"]: entry.get("value", "") for entry in env}
            annotations = found["metadata"].get("annotations", {})
        return rank_of(job, pod.index, variables, annotations)

    ranks = await asyncio.gather(*map(rank, pods))
    return {pod.uid: rank for pod, rank in zip(pods, ranks, strict=True)}
