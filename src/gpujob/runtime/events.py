"""What a watcher reports."""

from dataclasses import dataclass
from typing import Generic

from gpujob.runtime.records import R


@dataclass(frozen=True, slots=True)
class ListStarted:
    """A whole list follows: what was deleted unseen since the last one, then every object."""


@dataclass(frozen=True, slots=True)
class Listed(Generic[R]):
    record: R


@dataclass(frozen=True, slots=True)
class ListComplete:
    """What follows happened after the list."""


@dataclass(frozen=True, slots=True)
class Changed(Generic[R]):
    """The object was created or modified."""

    record: R


@dataclass(frozen=True, slots=True)
class Deleted(Generic[R]):
    """The object is gone, or out of the watcher's view. The record is the last one known."""

    record: R


Event = ListStarted | Listed[R] | ListComplete | Changed[R] | Deleted[R]
