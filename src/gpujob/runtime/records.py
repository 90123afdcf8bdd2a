"""What the runtime needs to know of an object: which one it is, and whose."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from gpujob.kube import Resource


class Key(NamedTuple):
    """An object's name. The namespace is empty for a kind that has none."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Record(Protocol):
    """One version of an object. Records are shared and never copied, so they must not change."""

    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


R = TypeVar("R", bound=Record)


def key_of(record: Record) -> Key:
    return Key(record.namespace, record.name)


class Owner(msgspec.Struct, frozen=True, rename="camel"):
    """The owner reference that has `controller: true`."""

    api_version: str
    kind: str
    name: str
    uid: str


class _Reference(Protocol):
    @property
    def api_version(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...


class _Owned(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def owner(self) -> _Reference | None: ...


def owned_by(resource: Resource) -> Callable[[_Owned], tuple[Key, ...]]:
    """Maps a record to its `owner`, if that is a `resource` at any API version."""
    wanted = _group(resource.api_version), resource.kind

    def owner_key(record: _Owned) -> tuple[Key, ...]:
        owner = record.owner
        if owner is None or (_group(owner.api_version), owner.kind) != wanted:
            return ()
        return (Key(record.namespace if resource.namespaced else "", owner.name),)

    return owner_key


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
