"""What the cluster's processes tell each other, as lines of JSON.

Settings go down, from the caller to the daemon to the node. Reports come back up.
"""

import contextlib
import os
import sys
from functools import cache

import msgspec

from gpujob.api.names import GPU
from gpujob.local.gpus import Gpu


class StandIns(msgspec.Struct, frozen=True):
    """What jobs name on their real cluster, and this one must make up for them."""

    claims: set[tuple[str, str]] = msgspec.field(default_factory=set)  # Namespace and name.
    service_accounts: set[str] = msgspec.field(default_factory=set)
    runtime_classes: set[str] = msgspec.field(default_factory=set)
    priority_classes: set[str] = msgspec.field(default_factory=set)
    device_claims: set[tuple[str, str, str]] = msgspec.field(default_factory=set)
    """Namespace, kind and name."""
    node_resources: set[str] = msgspec.field(default_factory=set)  # Devices other than GPUs.
    node_labels: dict[str, str] = msgspec.field(default_factory=dict)


class ClusterSettings(msgspec.Struct, frozen=True):
    programs: str  # Where they are installed.
    workdir: bytes  # Not a string, because a folder's name need not be UTF-8.
    nodes: list[list[Gpu]]
    gpu_resource: str = GPU  # What the nodes offer their GPUs as.
    namespaces: tuple[str, ...] = ()
    stand_ins: StandIns = msgspec.field(default_factory=StandIns)
    persistent: bool = False  # Whether it is the cluster of `local up`.
    is_plain: bool = False  # Whether pods are plain processes, with no namespaces.
    needs_built_ins: bool = True
    """Whether being ready includes the built-in roles, priority classes and controllers."""


class Notice(msgspec.Struct, frozen=True, tag=True):
    text: str


class Ready(msgspec.Struct, frozen=True, tag=True):
    folder: str


class ClusterFailure(msgspec.Struct, frozen=True, tag=True):
    text: str


Report = Notice | Ready | ClusterFailure


def encode(message: ClusterSettings | Report) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def read_settings() -> ClusterSettings:
    """Read the first line of standard input. Exits if the parent has gone without sending it."""
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit(1)
    return msgspec.json.decode(line, type=ClusterSettings)


def report(message: Report) -> None:
    with contextlib.suppress(BrokenPipeError):  # Nobody listens to a cluster that stays up.
        os.write(sys.stdout.fileno(), encode(message))


@cache
def notice(text: str) -> None:
    """Tell the user, once."""
    report(Notice(text))


def read_report(line: bytes) -> Report | None:
    """Decode a report, or return None for any other output, such as a traceback."""
    try:
        message: Report = msgspec.json.decode(line, type=Report)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return message
