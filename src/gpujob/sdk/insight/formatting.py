"""Numbers and lists, as people say them."""

from collections.abc import Collection
from datetime import timedelta
from decimal import Decimal
from itertools import islice, pairwise

from gpujob.api.facts.gpus import is_claimed_gpu, is_gpu
from gpujob.api.names import GPU

HOUR = 3600

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_BYTE_UNITS = (("Ti", 1024**4), ("Gi", 1024**3), ("Mi", 1024**2), ("Ki", 1024))
_COUNTED = {GPU: "GPU", "cpu": "CPU", "pods": "pod"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(length: timedelta) -> str:
    """A length such as 45s, 3m20s or 12h. Clocks differ, so a negative one is 0s."""
    seconds = max(0, int(length.total_seconds()))
    for (unit, size), (smaller, part) in pairwise(_TIME_UNITS):
        whole, rest = divmod(seconds, size)
        if whole:
            detail = f"{rest // part}{smaller}" if whole < 10 and rest >= part else ""
            return f"{whole}{unit}{detail}"
    return f"{seconds}s"


def hours(seconds: int) -> str:
    """Seconds as hours, with enough decimals that a trial of a few seconds is not zero."""
    return f"{seconds / HOUR:,.{1 if seconds >= HOUR or not seconds else 4}f}"


def some(names: Collection[str], most: int = 3) -> str:
    """A list in words, such as `a, b and c`, or `a, b, c and 61 more`."""
    shown = list(islice(names, most))
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quantity(resource: str, value: Decimal) -> str:
    """A resource's amount without its name, such as 1.5 or 64Gi."""
    units = _BYTE_UNITS if resource.endswith(("memory", "storage")) or "huge" in resource else ()
    suffix, size = next((unit for unit in units if value >= unit[1]), ("", 1))
    return f"{value / size:,.{1 if suffix else 3}f}".rstrip("0").removesuffix(".") + suffix


def amount(resource: str, value: Decimal) -> str:
    """A resource's amount with its name, such as `8 GPUs` or `64Gi of memory`."""
    if is_counted(resource):
        return f"{quantity(resource, value)} {plural(resource, '' if value == 1 else 's')}"
    return f"{quantity(resource, value)} of {resource}"


def plural(resource: str, ending: str = "s") -> str:
    if resource in _COUNTED:
        return _COUNTED[resource] + ending
    if is_claimed_gpu(resource):
        return f"GPU{ending} (by claim, from {resource.removesuffix('/device')})"
    # A cluster may have plenty of GPUs, and none of this kind.
    return f"GPU{ending} ({resource})" if is_gpu(resource) else resource


def is_counted(resource: str) -> bool:
    return resource in _COUNTED or is_gpu(resource)
