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
KEY_NAME = Format(
    63,
    "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?",
    "letters and digits, with '-', '_' and '.' only between them",
)
LABEL_KEY = Format(
    SUBDOMAIN.max_length + 1 + KEY_NAME.max_length,
    f"({SUBDOMAIN.pattern}/)?{KEY_NAME.pattern}",
    "a label key, such as 'rack' or 'example.com/rack'",
)
