"""The ends of logs that outlive a restart, as the job's one Secret holds them.

A Secret, because many who may read ConfigMaps or jobs may not read pods' logs.
"""

import base64
import zlib
from collections.abc import Mapping

import msgspec

from gpujob.api.model import fingerprint
from gpujob.api.names import GROUP
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob

SECRET_TYPE = f"{GROUP}/logs"

_MOST_BYTES = 1024 * 1024  # In base64, so a quarter below what a Secret may hold.
_MOST_LOGS = 42
_FIRST_LOGS = 2  # Of the first incident, which the later ones often only follow from.
_LARGEST_LOG = 4 * 1024 * 1024


class KeptLog(msgspec.Struct, frozen=True):
    pod: str
    uid: str
    task: str
    index: int
    rank: int
    attempt: int
    container: str
    """Empty for the pod's first."""
    is_supervised: bool
    is_whole: bool
    data: bytes
    """As the API serves it, with timestamps."""


def secret_name(job: GpuJob) -> str:
    return f"{job.name}-logs-{fingerprint(job.uid)}"


def key_of(pod: Pod) -> str:
    """The key of a pod's log in the Secret. Keys sort from oldest to newest."""
    return f"{key_prefix(pod.attempt)}{pod.created:%Y%m%dT%H%M%S}.{pod.uid}"


def key_prefix(attempt: int) -> str:
    return f"{attempt:08d}."


def pack(log: KeptLog) -> str:
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(log), 3)).decode()


def unpack(value: str) -> KeptLog | None:
    """Decode a value of the Secret, or return None if it is not one that `pack` made."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(value), _LARGEST_LOG)
        return msgspec.msgpack.decode(data, type=KeptLog)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None


def what_fits(stored: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """The Secret's next data: the new logs, the very first, and then the latest of the rest."""
    values, by_age = {**new, **stored}, sorted(stored)
    kept: dict[str, str] = {}
    room = _MOST_BYTES
    for key in dict.fromkeys([*new, *by_age[:_FIRST_LOGS], *reversed(by_age)]):
        if len(values[key]) <= room and len(kept) < _MOST_LOGS:
            kept[key] = values[key]
            room -= len(values[key])
    return kept
