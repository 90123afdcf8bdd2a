"""How a scheduler or an admission system describes its own objects."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from gpujob.api.model import Object


class Kind(NamedTuple):
    api_version: str
    kind: str


class Permission(NamedTuple):
    """A rule of the controller's role, in the namespaces that it serves. Lists are of words."""

    group: str
    resources: str
    verbs: str = "list watch create patch delete"


class QueueUsage(NamedTuple):
    """How much of one resource a queue uses and may use. None is for what it does not say."""

    used: Decimal
    limit: Decimal | None
    waiting: int | None = None
    admitted: int | None = None
    closed: str = ""
    """Its state, if it admits nothing."""


class Queues(NamedTuple):
    """How `gpujob why` reads the queue that a job waits in."""

    kinds: tuple[Kind, ...]
    """The versions of the queue's kind, best first."""
    kubectl_name: str
    usage: Callable[[Object, str], QueueUsage]
    """Reads one resource's usage, from the parent if that can be read, or else from the queue."""
    parent: Callable[[Object], tuple[Kind, str] | None] = lambda queue: None
    """The kind and name of the cluster-scoped object that holds a queue's quota."""
