"""Kinds of object, and where the API serves them."""

from dataclasses import dataclass
from urllib.parse import quote

from gpujob.kube.errors import KubeError


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object at one API version, such as `Resource("batch/v1", "Job", "jobs")`."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True


PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
EVENTS = Resource("v1", "Event", "events")
SERVICES = Resource("v1", "Service", "services")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SECRETS = Resource("v1", "Secret", "secrets")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
CRDS = Resource(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
)

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
"""A field selector."""
PLACED_PODS = f"spec.nodeName!=,{UNFINISHED_PODS}"
"""The field selector of the pods that take up room on a node."""


def api_path(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


def collection_path(resource: Resource, namespace: str | None) -> str:
    scope = f"/namespaces/{_segment(namespace)}" if namespace and resource.namespaced else ""
    return f"{api_path(resource.api_version)}{scope}/{resource.plural}"


def object_path(resource: Resource, namespace: str, name: str, subresource: str | None) -> str:
    path = f"{collection_path(resource, namespace)}/{_segment(name)}"
    return f"{path}/{_segment(subresource)}" if subresource else path


def _segment(name: str) -> str:
    # Quoting is not enough for these. The server unquotes a path before it splits it, and a
    # delete with an empty name would address the whole collection.
    if name in ("", ".", "..") or "/" in name:
        raise KubeError(f"{name!r} is not a valid name")
    return quote(name, safe="")
