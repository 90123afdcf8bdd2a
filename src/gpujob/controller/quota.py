"""Asks a quota whether a whole gang fits, which saves creating half of it to find out."""

from collections import Counter
from collections.abc import Sequence

from gpujob.api.job import Job
from gpujob.api.units import parse_quantity
from gpujob.api.usage import add_up, quota_usage
from gpujob.api.waiting import Waiting, WaitReason
from gpujob.kube import Client, KubeError, Resource
from gpujob.lifecycle import Slot

_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")


async def still_too_small(client: Client, job: Job, refusal: Waiting, gang: Sequence[Slot]) -> bool:
    """Whether the quota that a refusal names would refuse again. In doubt, no."""
    if refusal.reason != WaitReason.QUOTA_EXCEEDED:
        return False
    try:
        quota = await client.get(_QUOTAS, refusal.name, namespace=job.namespace)
    except KubeError:
        return False
    if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
        return False  # It may count only some of the pods.
    needed = add_up(
        {
            key: amount * count
            for key, amount in quota_usage(job.tasks[task].template["spec"]).items()
        }
        for task, count in Counter(slot.task for slot in gang).items()
    )
    used = quota.get("status", {}).get("used", {})
    return any(
        parse_quantity(used.get(key, 0)) + needed[key] > parse_quantity(hard)
        for key, hard in quota["spec"].get("hard", {}).items()
        if key in needed
    )
