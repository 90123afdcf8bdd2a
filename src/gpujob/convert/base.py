"""What a converter declares and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpujob.api.model import Mistake, Object
from gpujob.api.validation.document import Path

Find = Callable[[str, str], Object | None]
"""The object of a kind and a name that a job refers to, such as its runtime."""


class CannotFind(Exception):
    """A `Find` could not tell whether the object exists."""


def included(kind: str, name: str) -> str:
    """The first step of a path into an object that was found, and not into the job."""
    return f"{kind}/{name}"


def find_nothing(kind: str, name: str) -> None:
    """The `Find` of a job that comes alone."""


@dataclass(frozen=True, slots=True)
class Conversion:
    document: Object
    """A GpuJob with no status, and no metadata that a server set."""
    warnings: list[Mistake]
    """What could not be carried over, at its path in the original."""
    origins: Mapping[Path, Path] = field(default_factory=dict)
    """For each part of the GpuJob that moved, where it was in the original."""

    def in_original(self, mistake: Mistake) -> Mistake:
        """A mistake in the GpuJob, at the path where the user can mend it."""
        for length in range(len(mistake.path), 0, -1):
            if (origin := self.origins.get(mistake.path[:length])) is not None:
                return mistake.at((*origin, *mistake.path[length:]))
        return mistake


@dataclass(frozen=True, slots=True)
class Converter:
    title: str
    """What messages call one such job."""
    api_versions: tuple[str, ...]
    """The preferred one first."""
    kind: str
    convert: Callable[[Object, Find], Conversion]
    """Takes a job as written or as stored, and changes no object. Raises `InvalidJob`."""
    other_kinds: tuple[str, ...] | None = ()
    """The other kinds in its API group. Any kind not listed is taken for a misspelling.

    None for a group with too many to list. There, only a kind that is spelt much alike is.
    """
