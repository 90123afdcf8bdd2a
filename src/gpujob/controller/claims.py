"""Finds out how many GPUs a job's device claims stand for."""

from collections.abc import Collection
from dataclasses import replace

from gpujob import dra
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.controller.obstacles import Blocked
from gpujob.kube import Client, KubeError


async def count_claims(
    client: Client, job: Job, pods: Collection[Pod]
) -> tuple[Job, Blocked | None]:
    """The job with its `claimed` devices, and why it must not get pods yet.

    A pod is told its number of GPUs when it is made, so a missing claim holds the pods back.
    """
    if not _is_due(job, pods):
        return job, None
    try:
        devices, missing = await dra.read_claims(client, job)
    except KubeError as error:
        kind, name, _ = job.distinct_claims[0]
        waiting = Waiting(WaitReason.CANNOT_READ, kind, name, detail=str(error))
        return job, Blocked("passing", waiting)
    # Pods keep their devices when their template is deleted, and their time must still count.
    kept = (entry for claim in missing for entry in claim.among(job.claimed_devices))
    job = replace(job, claimed=(*devices, *kept))
    if not missing:
        return job, None
    kind, name, _ = missing[0]
    return job, Blocked("passing", Waiting(WaitReason.CLAIM_MISSING, kind, name))


def _is_due(job: Job, pods: Collection[Pod]) -> bool:
    """Whether the job's device claims must be read in this pass.

    They are read before each set of pods, as a template may be made again in another size.
    """
    status = job.stored.status
    is_at_rest = status and not status.phase.is_active
    if not job.distinct_claims or (
        status and is_at_rest and status.observed_generation == job.stored.metadata.generation
    ):
        return False
    is_unread = job.claimed is None and not job.claimed_devices
    return is_unread or all(pod.deleted for pod in pods)
