"""What an installation can choose: the chart's values, whose schema is generated from these."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, field

from gpujob.api.model import DNS_LABEL, Object
from gpujob.gang import AUTO, BACKENDS

Kind = Literal["gpujob", "volcano"]
if TYPE_CHECKING:
    Gang = str
else:
    Gang = Literal[AUTO, *BACKENDS]

_USER = 65532


class InvalidValues(Exception):
    """The values do not fit the schema."""


class Values(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The settings of one installation of the gpujob controller."""

    image: Annotated[str, Meta(pattern=r"^\S+$")] = "gpujob:0.1.0"
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[Object] = []
    replicas: Annotated[int, Meta(ge=0)] = 2

    kinds: Annotated[list[Kind], Meta(min_length=1)] = field(default_factory=lambda: ["gpujob"])
    gang: Gang = AUTO
    gpu_resources: list[Annotated[str, Meta(pattern=r"^[^\s/]+/[^\s/]+$")]] = []
    destinations: dict[
        Annotated[str, Meta(pattern=DNS_LABEL, max_length=63)],
        Annotated[str, Meta(pattern=r"^https?://\S+$")],
    ] = {}
    watch_namespace: Annotated[str, Meta(pattern="^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")] = ""
    crd: bool = True
    cluster_role: bool = True
    extra_rules: list[Object] = []

    command: list[str] = []
    extra_args: list[str] = []
    env: list[Object] = []
    extra_volumes: list[Object] = []
    extra_volume_mounts: list[Object] = []

    resources: Object = field(
        default_factory=lambda: {"requests": {"cpu": "100m", "memory": "128Mi"}}
    )
    pod_security_context: Object = field(
        default_factory=lambda: {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
    )
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: list[Object] = []


def read_values(*layers: Object) -> Values:
    """Lay each over the defaults as Helm does: maps merge, and null removes a key."""
    merged: Object = msgspec.to_builtins(Values())
    for layer in layers:
        merged = _merge(merged, layer)
    try:
        values = msgspec.convert(merged, Values)
    except msgspec.ValidationError as error:
        raise InvalidValues(str(error)) from error
    if not values.cluster_role and not values.watch_namespace:
        raise InvalidValues("a controller with no cluster role needs a namespace to watch")
    return values


def _merge(base: Object, layer: Object) -> Object:
    merged = dict(base)
    for key, value in layer.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
        else:
            merged[key] = value
    return merged
