"""URLs, which hold all that a user has chosen in a view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar
from urllib.parse import parse_qs, urlencode

T = TypeVar("T")

_Value = str | int | Sequence[str] | None
_ANY_BYTES = "surrogateescape"  # A file's name need not be UTF-8.


class Named(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


def link(path: str, /, **query: _Value) -> str:
    """A URL, without the values that are None or empty."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    text = urlencode(given, doseq=True, safe="/:,", errors=_ANY_BYTES)
    return f"{path}?{text}" if text else path


def job_link(job: Named, part: str = "", /, **query: _Value) -> str:
    return link(f"/jobs/{job.namespace}/{job.name}{part and '/'}{part}", **query)


class Page(NamedTuple, Generic[T]):
    """The part of a long list that is shown."""

    items: Sequence[T]
    number: int
    pages: int
    first: int
    total: int


@dataclass(frozen=True)
class Address:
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
        """Raises `ValueError` with words for the user."""
        if not (text := self.get(name, str(default))).isdecimal():
            raise ValueError(f"{name} must be a whole number, not {text!r}")
        return int(text)

    def changed(self, **values: _Value) -> str:
        """The URL with other values, and back at the first page unless they name one."""
        return link(self.path, **{**self.query, "page": None, **values})

    def page(self, items: Sequence[T], size: int) -> Page[T]:
        pages = max(-(-len(items) // size), 1)
        number = min(max(self.number("page", 1), 1), pages)
        start = (number - 1) * size
        return Page(items[start : start + size], number, pages, start + 1, len(items))

    def sorting(self, default: str = "") -> tuple[str, bool]:
        """The column to sort by, and whether the greatest come first."""
        sort = self.get("sort", default)
        return sort.removeprefix("-"), sort.startswith("-")
