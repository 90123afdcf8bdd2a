"""Which resources count as GPUs."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal

_KNOWN = re.compile(
    r"(nvidia|amd)\.com/gpu(\.shared)?|nvidia\.com/mig-.+|habana\.ai/gaudi|google\.com/tpu"
    r"|gpu\.intel\.com/(i915|xe)|aws\.amazon\.com/neuron|huawei\.com/Ascend\d+\w*"
)
# The resources that stand for GPUs under Dynamic Resource Allocation. `capacity.devices` names them
# after their driver.
_CLAIMED = re.compile(r"(gpu|tpu|gaudi|neuron)\.[^/]+/(device|mig)")


def is_claimed_gpu(resource: str) -> bool:
    """Whether it stands for GPUs that a pod gets only through a claim."""
    return _CLAIMED.fullmatch(resource) is not None


def is_gpu(resource: str, added: Collection[str] = ()) -> bool:
    """Whether a resource is a known GPU, or among those that an operator or a job has `added`."""
    return resource in added or bool(_KNOWN.fullmatch(resource)) or is_claimed_gpu(resource)


def count_gpus(amounts: Mapping[str, Decimal], added: Collection[str] = ()) -> int:
    total = sum(amount for resource, amount in amounts.items() if is_gpu(resource, added))
    return min(int(total), 2**31)
