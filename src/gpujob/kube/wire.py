"""The envelopes around objects in the API's JSON."""

from typing import Any, Generic, Literal, TypeVar, cast

import msgspec
from msgspec import Raw, Struct, field

from gpujob.kube.errors import KubeError, Unreachable

T = TypeVar("T")


class _PageMetadata(Struct, rename="camel"):
    resource_version: str = ""
    cursor: str = field(default="", name="continue")


class ListPage(Struct, Generic[T]):
    metadata: _PageMetadata
    items: list[T] | None = None


def page_of(item: type[T]) -> type[ListPage[T]]:
    return ListPage[item]  # type: ignore[valid-type]  # The parameter is known only at run time.


class RawEvent(Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class _ServedResource(Struct):
    name: str
    kind: str
    namespaced: bool


class ResourceList(Struct):
    resources: tuple[_ServedResource, ...] = ()


class ObjectMetadata(Struct):
    """An object of which only the metadata is read.

    Passed as `into`, it has the server leave out the rest of the object, such as a Secret's data.
    """

    metadata: dict[str, Any]


class Identity(Struct, frozen=True):
    name: str | None = None
    namespace: str | None = None


class _Identified(Struct):
    metadata: Identity = Identity()


def identify(body: bytes) -> Identity:
    """Read the name from the encoded body, which is the one form that dicts and Structs share."""
    try:
        return msgspec.json.decode(body, type=_Identified).metadata
    except msgspec.ValidationError as error:
        raise KubeError(f"the object's metadata is not valid: {error}") from error


def decode(data: bytes | Raw, into: type[T]) -> T:
    if into is Raw and isinstance(data, Raw):
        return cast(T, data)  # Scanning it a second time would find nothing new.
    try:
        return msgspec.json.decode(data, type=into)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise KubeError(f"the server's reply is not what was expected: {error}") from error


class LineSplitter:
    """Cuts a stream into lines of any length, in time linear in their size.

    aiohttp's `readline` refuses a line longer than its buffer, and an event may be megabytes.
    """

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return [line for line in lines if line]

    def finish(self) -> None:
        if self._unfinished:
            raise Unreachable("the watch was cut off in the middle of an event")
