"""An asynchronous Kubernetes client: credentials, requests and typed errors."""

from gpujob.kube.client import Client, Listing, WatchEvent, connect
from gpujob.kube.errors import (
    AlreadyExists,
    ApiError,
    Cause,
    ConfigError,
    Conflict,
    Fenced,
    Forbidden,
    Gone,
    Invalid,
    KubeError,
    NotFound,
    Throttled,
    Unauthorized,
    Unreachable,
)
from gpujob.kube.fence import Fence
from gpujob.kube.request import Exchange
from gpujob.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    EVENTS,
    NODES,
    PODS,
    SECRETS,
    SERVICES,
    Resource,
)

__all__ = [
    "CONFIG_MAPS",
    "CRDS",
    "EVENTS",
    "NODES",
    "PODS",
    "SECRETS",
    "SERVICES",
    "AlreadyExists",
    "ApiError",
    "Cause",
    "Client",
    "ConfigError",
    "Conflict",
    "Exchange",
    "Fence",
    "Fenced",
    "Forbidden",
    "Gone",
    "Invalid",
    "KubeError",
    "Listing",
    "NotFound",
    "Resource",
    "Throttled",
    "Unauthorized",
    "Unreachable",
    "WatchEvent",
    "connect",
]
