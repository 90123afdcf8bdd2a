"""Which resources count as GPUs."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal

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
