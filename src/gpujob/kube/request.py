"""A request, and what an observer is told of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Query = Mapping[str, str | int | list[bytes] | None]  # None is left out, and a list repeats.

ANY_JSON = "application/json, */*"
METADATA_ONLY = f"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, {ANY_JSON}"

_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True, slots=True)
class Exchange:
    """One try of one request, in RBAC's words. It holds no object's name or content."""

    verb: str
    resource: str  # Such as "pods" or "pods/log", and empty for discovery.
    status: int | None  # None if no answer came.
    seconds: float  # Until the answer began.


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    path: str  # Already quoted.
    query: Query = field(default_factory=dict)
    body: bytes | None = None  # Every write has one, and no read.
    content_type: str = "application/json"
    accept: str = ANY_JSON

    def exchange(self, status: int | None, seconds: float) -> Exchange:
        parts = self.path.split("/")[4 if self.path.startswith("/apis/") else 3 :]
        if len(parts) > 2 and parts[0] == "namespaces":
            del parts[:2]
        read = "watch" if "watch" in self.query else "list" if len(parts) == 1 else "get"
        return Exchange(_WRITES.get(self.method, read), "/".join(parts[::2]), status, seconds)
