"""The sizes and string formats that the Workload API accepts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_COUNT = 2**31 - 1
MAX_TOPOLOGY = 1
MAX_CLAIMS = 4
MAX_TEMPLATES = 8
MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class Format:
    """A kind of name. Length and pattern are separate rules, and each is reported."""

    max_length: int
    pattern: str
    description: str

    @property
    def schema(self) -> dict[str, int | str]:
        return {"minLength": 1, "maxLength": self.max_length, "pattern": f"^{self.pattern}$"}

    def problems(self, value: str) -> Iterator[str]:
        if len(value.encode(errors="replace")) > self.max_length:
            yield f"must be at most {self.max_length} bytes long"
        if not re.fullmatch(self.pattern, value):
            yield f"must be {self.description}"


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"

LABEL = Format(63, _LABEL, "lowercase letters and digits, with '-' only between them")
SUBDOMAIN = Format(
    253,
    rf"{_LABEL}(\.{_LABEL})*",
    "lowercase letters and digits, with '-' and '.' only between them",
)
_KEY_NAME = Format(
    63,
    "[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?",
    "letters and digits, with '-', '_' and '.' only between them",
)

# One pattern cannot also bound the prefix's length, so only `label_key_problems` does.
LABEL_KEY_SCHEMA = {
    "minLength": 1,
    "maxLength": SUBDOMAIN.max_length + len("/") + _KEY_NAME.max_length,
    "pattern": f"^({SUBDOMAIN.pattern}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?$",
}


def label_key_problems(key: str) -> Iterator[str]:
    """What keeps `key` from being a label key: an optional `subdomain/`, then a name."""
    prefix, slash, name = key.rpartition("/")
    if "/" in prefix:
        yield "must have at most one '/', as in 'example.com/rack'"
        return
    if slash:
        yield from (f"the part before '/' {problem}" for problem in SUBDOMAIN.problems(prefix))
    subject = "the part after '/' " if slash else ""
    if not name:
        yield f"{subject}must not be empty"
    yield from (subject + problem for problem in _KEY_NAME.problems(name))
