"""What the library reports: field errors for users, and an exception for controller authors."""

from dataclasses import dataclass
from enum import StrEnum


class ErrorType(StrEnum):
    """Why a field was refused. The values are those of a Kubernetes `StatusCause`."""

    INVALID = "FieldValueInvalid"
    REQUIRED = "FieldValueRequired"
    FORBIDDEN = "FieldValueForbidden"
    DUPLICATE = "FieldValueDuplicate"
    TOO_MANY = "FieldValueTooMany"
    INTERNAL = "InternalError"


@dataclass(frozen=True, slots=True)
class FieldError:
    """One problem, at a path in the user's own object, such as `spec.roles[1].scheduling`."""

    type: ErrorType
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class BuildError(Exception):
    """The requested object cannot be made from what the builder was given."""


def join(*parts: str) -> str:
    """Join the parts of a field path, any of which may be empty."""
    return ".".join(filter(None, parts))
