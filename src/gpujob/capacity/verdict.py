"""The answers to whether a demand fits."""

from dataclasses import dataclass
from enum import StrEnum


class Barrier(StrEnum):
    """What keeps pods off nodes, apart from other pods."""

    NO_NODES = "NoNodes"
    POD_SIZE = "PodSize"
    SELECTOR = "Selector"
    TAINT = "Taint"
    OUT_OF_SERVICE = "OutOfService"
    """Nodes are cordoned, not ready or under a passing taint."""


@dataclass(frozen=True)
class Fits:
    """There is room now, as far as requests, selectors, node affinity and taints go."""


@dataclass(frozen=True)
class Unknown:
    """The facts are hidden, or only a search of all packings would tell."""


@dataclass(frozen=True)
class Shortfall:
    resource: str = ""
    """What there is too little of. For a quota, its key."""
    rule: Barrier | None = None
    task: str = ""
    """Set if no node at all takes this task's pods."""


class Busy(Shortfall):
    """Certainly not now, but perhaps once other pods end or nodes come back."""


class Never(Shortfall):
    """Certainly not, even with all other pods gone and every node in service."""


Verdict = Fits | Busy | Never | Unknown
