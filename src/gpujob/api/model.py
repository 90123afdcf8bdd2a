"""The building blocks of the resource's types, and the errors that name a field."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

Object = dict[str, Any]
"""A Kubernetes object, or part of one, as decoded JSON."""

DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
DNS_SUBDOMAIN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
LABEL_VALUE = r"^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$"
LABEL_KEY = r"^([-.A-Za-z0-9]+/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$"
RESOURCE_NAME = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?/[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$"
DURATION = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$"

PATTERN_NAMES = {
    DNS_LABEL: "lower-case letters and digits, with hyphens between them",
    DNS_SUBDOMAIN: "lower-case letters and digits, with hyphens and dots between them",
    LABEL_VALUE: "letters and digits, with hyphens, underscores and dots between them",
    LABEL_KEY: "a key such as team or example.com/team, of at most 63 characters after the slash",
    RESOURCE_NAME: "a device's resource name, such as amd.com/gpu",
    DURATION: "a duration such as 90s or 1h30m",
}

MOST_SHOWN = 20
"""How many mistakes an error spells out."""
_LONGEST_KEY = 100


class Model(
    msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, rename="camel"
):
    """An immutable part of the resource. Its fields are camelCase on the wire."""


def doc(description: str, **schema: Any) -> msgspec.Meta:
    """A field's description and OpenAPI limits.

    Decoding does not enforce the limits, so that validation can report all mistakes at once.
    """
    return msgspec.Meta(description=description, extra_json_schema=schema)


def core(type_name: str) -> msgspec.Meta:
    """Marks a dict as one of Kubernetes' own types."""
    return msgspec.Meta(extra={"core": type_name})


Duration = Annotated[str, msgspec.Meta(extra_json_schema={"pattern": DURATION, "maxLength": 32})]
Label = Annotated[str, msgspec.Meta(extra_json_schema={"pattern": DNS_LABEL, "maxLength": 63})]
Subdomain = Annotated[
    str, msgspec.Meta(extra_json_schema={"pattern": DNS_SUBDOMAIN, "maxLength": 253})
]


@dataclass(frozen=True, slots=True)
class Mistake:
    """Something wrong at one field, such as `("spec", "tasks", 0, "name")`."""

    path: tuple[str | int, ...]
    message: str
    is_unknown_field: bool = False

    @classmethod
    def unknown_field(cls, path: tuple[str | int, ...], hint: str) -> "Mistake":
        return cls(path, f"unknown field{hint}", is_unknown_field=True)

    def at(self, path: tuple[str | int, ...]) -> "Mistake":
        """The same mistake, under another path."""
        return replace(self, path=path)

    @property
    def field(self) -> str:
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{shortened(str(step), _LONGEST_KEY)}"
            for step in self.path
        )
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


class InvalidJob(ValueError):
    """A job that cannot run as written."""

    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("; ".join(first_few(mistakes)))
        self.mistakes = mistakes


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def first_few(mistakes: Sequence[object]) -> list[str]:
    """The first `MOST_SHOWN` mistakes as text, followed by a count of the rest."""
    rest = len(mistakes) - MOST_SHOWN
    return [*map(str, mistakes[:MOST_SHOWN]), *([f"and {rest:,} more"] if rest > 0 else [])]


def fingerprint(value: object) -> str:
    """A short hash of a value. Statuses store it, so it must never change between releases."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:10]
