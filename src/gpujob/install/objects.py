"""The objects of one installation, in an order in which they can be applied."""

import base64
from collections.abc import Iterator

from gpujob.api.model import Object
from gpujob.api.validation.crd import crd
from gpujob.install import permissions
from gpujob.install.deployment import DESTINATIONS, NAME, deployment, metadata
from gpujob.install.stock_image import StockImage
from gpujob.install.values import Values

_RBAC = "rbac.authorization.k8s.io"


def objects(values: Values, namespace: str, stock: StockImage | None = None) -> Iterator[Object]:
    """Everything but the namespace itself. With `stock`, `values.image` is not used."""
    if values.crd:
        yield definition()
        yield from _user_roles()
    yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(NAME, namespace)}
    yield from _controller_roles(values, namespace)
    if values.destinations:
        yield _destinations(values, namespace)
    controller = deployment(values, namespace)
    if stock:
        yield from stock.objects(namespace)
        stock.adapt(controller)
    yield controller


def definition() -> Object:
    """The CRD, marked so that `helm uninstall` leaves it: deleting it would delete every job."""
    marked = crd()
    marked["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    return marked


def _destinations(values: Values, namespace: str) -> Object:
    urls = {
        name: base64.b64encode(url.encode()).decode() for name, url in values.destinations.items()
    }
    identity = metadata(DESTINATIONS, namespace)
    return {"apiVersion": "v1", "kind": "Secret", "metadata": identity, "data": urls}


def _user_roles() -> Iterator[Object]:
    for level, rules in permissions.USERS.items():
        role = _role("ClusterRole", metadata(f"gpujob-{level}"), rules)
        role["metadata"]["labels"][f"{_RBAC}/aggregate-to-{level}"] = "true"
        yield role


def _controller_roles(values: Values, namespace: str) -> Iterator[Object]:
    features = permissions.features(list(values.kinds), values.gang)

    def chosen(table: dict[str, list[Object]]) -> list[Object]:
        return [rule for feature in features for rule in table.get(feature, ())]

    namespaced = chosen(permissions.NAMESPACED) + values.extra_rules
    cluster_wide = chosen(permissions.CLUSTER_SCOPED)
    name = f"{NAME}-{namespace}"  # Several installations can share a cluster.
    yield from _grant(f"{NAME}-election", namespace, permissions.ELECTION, to=namespace)
    if values.watch_namespace:
        yield from _grant(name, values.watch_namespace, namespaced, to=namespace)
    else:
        cluster_wide += namespaced
    if values.cluster_role:
        yield from _grant(name, None, cluster_wide, to=namespace)


def _grant(name: str, scope: str | None, rules: list[Object], *, to: str) -> Iterator[Object]:
    kind = "Role" if scope else "ClusterRole"
    yield _role(kind, metadata(name, scope), rules)
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": f"{kind}Binding",
        "metadata": metadata(name, scope),
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": to}],
    }


def _role(kind: str, identity: Object, rules: list[Object]) -> Object:
    return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": identity, "rules": rules}
