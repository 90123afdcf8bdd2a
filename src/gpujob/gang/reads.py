"""What placement can ask the controller to read, as data."""

from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from gpujob.api.model import Object
from gpujob.api.types.resource import OwnerReference
from gpujob.capacity import Census
from gpujob.gang.give_back import WaitingGang
from gpujob.gang.kinds import Kind

# How old an answer of discovery may be, for a job that asks for a scheduler and for any other.
ASKED_SECONDS = 1.0
UNASKED_SECONDS = 15.0
# For a lone pod that asks for none. Only Kubernetes' own API may take it, and that changes seldom.
LONE_POD_SECONDS = 600.0


class Served(NamedTuple):
    """Answered with the set of those kinds that the cluster serves."""

    kinds: Collection[Kind]
    max_age: float


class Find(NamedTuple):
    """Answered with the objects of that topic, oldest first. A change to one wakes the job."""

    kind: Kind
    topic: Hashable


class FindAny(NamedTuple):
    """As `Find`, in the first of `kinds` that is served. What cannot be read is not found."""

    kinds: tuple[Kind, ...]
    topic: Hashable
    keep: Callable[[Object], Object]
    """Cuts an object down to what is worth caching."""


class Priorities(NamedTuple):
    """Answered with the value of each of these priority classes."""

    names: Collection[str]


class OtherGangs(NamedTuple):
    """Answered with `Rivals`."""

    census_since: datetime | None
    """If set, the nodes are listed unless that was done since."""


class Rivals(NamedTuple):
    gangs: Mapping[str, WaitingGang]
    """Every job that waits for room, by UID."""
    census: Census
    next_census: datetime
    """The nodes are not listed again before then."""


Read = Served | Find | FindAny | Priorities | OtherGangs
T = TypeVar("T")
Reads = Generator[Read, Any, T]
"""Yields each read and is sent its answer, since one answer decides what else must be read."""


def topics(found: Object) -> Iterator[Hashable]:
    """The keys that find an object: its controller's UID, and those of `named` and `child_of`."""
    metadata = found["metadata"]
    yield from (o["uid"] for o in metadata.get("ownerReferences", ()) if o.get("controller"))
    yield named(metadata["namespace"], metadata["name"])
    if parent := found["spec"].get("controllerRef"):
        yield metadata["namespace"], parent.get("apiGroup", ""), parent["kind"], parent["name"]


def named(namespace: str, name: str) -> Hashable:
    return namespace, name


def child_of(namespace: str, parent: OwnerReference) -> Hashable:
    """The topic of the Workloads whose `controllerRef` names that object."""
    return namespace, parent.api_version.rpartition("/")[0], parent.kind, parent.name
