"""Which resources count as GPUs, and for how long a pod has held its own."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Status

_KNOWN = re.compile(
    r"(nvidia|amd)\.com/gpu(\.shared)?|nvidia\.com/mig-.+|habana\.ai/gaudi|google\.com/tpu"
    r"|gpu\.intel\.com/(i915|xe)|aws\.amazon\.com/neuron|huawei\.com/Ascend\d+\w*"
)


def is_gpu(resource: str, added: Collection[str] = ()) -> bool:
    """Whether a resource is a known GPU, or among those that an operator or a job has `added`."""
    return resource in added or _KNOWN.fullmatch(resource) is not None


def count_gpus(amounts: Mapping[str, Decimal], added: Collection[str] = ()) -> int:
    total = sum(amount for resource, amount in amounts.items() if is_gpu(resource, added))
    return min(int(total), 2**31)


def gpu_seconds(job: Job, status: Status, task: str, pod: Pod | None, now: datetime) -> int:
    """The GPU-seconds that one pod of the task has held so far.

    A pod holds its GPUs from the moment that its node starts it until it ends.
    With no record of the pod, it is taken to have run since the attempt's `running_time`.
    """
    start = pod.started if pod else status.running_time
    end = pod.ended if pod and pod.has_ended and pod.ended else now
    return (
        job.gpus_per_pod.get(task, 0) * max(0, round((end - start).total_seconds())) if start else 0
    )
