"""URLs, which hold all that a user has chosen in a view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar
from urllib.parse import parse_qs, urlencode

from gpujob import GpuJob
from gpujob.sdk.insight import Summary

T = TypeVar("T")

_Value = str | int | Sequence[str] | None
_ANY_BYTES = "surrogateescape"  # A file's name need not be UTF-8.


def link(path: str, /, **query: _Value) -> str:
    """A URL, without the values that are None or empty."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    text = urlencode(given, doseq=True, safe="/:,", errors=_ANY_BYTES)
    return f"{path}?{text}" if text else path


def job_link(job: Summary, part: str = "", /, **query: _Value) -> str:
    """The URL of a job's screen, or of one part of it.

    A deleted job's URL has its UID, since another job may have taken the name.
    """
    path = f"/jobs/{job.namespace}/{job.name}{part and '/'}{part}"
    return link(path, uid=job.uid if job.deleted else None, **query)


def part_link(job: GpuJob, part: str, /, **query: _Value) -> str:
    """One of the panels inside a job's screen."""
    return link(f"/parts/{job.namespace}/{job.name}/{part}", uid=job.uid, **query)


def post_link(job: GpuJob, what: str, /, **query: _Value) -> str:
    """An action or a download."""
    return link(f"/api/jobs/{job.namespace}/{job.name}/{what}", uid=job.uid, **query)


class TablePage(NamedTuple, Generic[T]):
    """The part of a long list that is shown."""

    items: Sequence[T]
    number: int
    pages: int
    first: int
    total: int


@dataclass(frozen=True)
class WebAddress:
    path: str
    query: Mapping[str, list[str]]

    @classmethod
    def of(cls, url: str) -> Self:
        path, _, query = url.partition("?")
        return cls(path, parse_qs(query, errors=_ANY_BYTES))

    def get(self, name: str, default: str = "") -> str:
        return self.query.get(name, [default])[-1]

    def all(self, name: str) -> list[str]:
        return self.query.get(name, [])

    def number(self, name: str, default: int) -> int:
        """A value as a whole number. Raises `ValueError` with words for the user."""
        if not (text := self.get(name, str(default))).isdecimal():
            raise ValueError(f"{name} must be a whole number, not {text!r}")
        return int(text)

    def changed(self, **values: _Value) -> str:
        """The URL with other values, and back at the first page unless they name one."""
        return link(self.path, **{**self.query, "page": None, **values})

    def page(self, items: Sequence[T], size: int) -> TablePage[T]:
        pages = max(-(-len(items) // size), 1)
        number = min(max(self.number("page", 1), 1), pages)
        start = (number - 1) * size
        return TablePage(items[start : start + size], number, pages, start + 1, len(items))

    def sorting(self, default: str = "") -> tuple[str, bool]:
        """The column to sort by, and whether the greatest come first."""
        sort = self.get("sort", default)
        return sort.removeprefix("-"), sort.startswith("-")
