"""Asks a quota whether a whole gang fits, which saves creating half of it to find out."""

from collections import Counter
from collections.abc import Sequence

from gpujob.api.job import Job
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.capacity import Busy, Demand, Never, Quota, fit_quota
from gpujob.kube import Client, KubeError
from gpujob.kube.resources import QUOTAS
from gpujob.lifecycle import Slot


async def still_too_small(client: Client, job: Job, refusal: Waiting, gang: Sequence[Slot]) -> bool:
    """Whether the quota that a refusal names would refuse again. In doubt, no."""
    if refusal.reason != WaitReason.QUOTA_EXCEEDED:
        return False
    try:
        quota = await client.get(QUOTAS, refusal.name, namespace=job.namespace)
    except KubeError:
        return False
    limits = Quota.read(quota, job)
    return limits is not None and would_refuse(limits, job, gang)


def would_refuse(quota: Quota, job: Job, first: Sequence[Slot]) -> bool:
    """Whether a quota is too small for the whole gang, or for the pods that go first."""
    pods = Counter(slot.task for slot in first)
    demands = Demand.of(job, Quorum.of(job, job.stored.status, pods)), Demand.all_of(job, pods)
    return any(isinstance(fit_quota(demand, quota), Busy | Never) for demand in demands)
