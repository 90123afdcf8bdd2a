"""Where each field of the short form goes in a pod template, and the way back."""

import msgspec

from gpujob.api.model import Object
from gpujob.api.names import GPU, SHORT_FORM_CONTAINER
from gpujob.api.types.spec import Spec

_OF_CONTAINER = ("image", "command", "workingDir", "env", "envFrom", "resources")
_OF_POD = (
    "nodeSelector",
    "tolerations",
    "serviceAccountName",
    "imagePullSecrets",
    "runtimeClassName",
    "securityContext",
)
_OF_METADATA = {"podLabels": "labels", "podAnnotations": "annotations"}

FIELDS = (*_OF_CONTAINER, "gpus", "gpuResource", "replicas", *_OF_POD, *_OF_METADATA)
_ATTRIBUTES = dict(zip(Spec.__struct_encode_fields__, Spec.__struct_fields__, strict=True))


def given_fields(spec: Spec) -> Object:
    """Those of the short form that the spec sets, by their names on the wire."""
    values = {name: getattr(spec, _ATTRIBUTES[name]) for name in FIELDS}
    return {name: value for name, value in values.items() if value not in (None, ())}


def pod_template(spec: Spec) -> Object:
    given = msgspec.json.decode(msgspec.json.encode(given_fields(spec)))  # A copy, with lists.
    if spec.gpus:
        resources = given.setdefault("resources", {})
        gpus = {spec.gpu_resource or GPU: str(spec.gpus)}
        resources["limits"] = (resources.get("limits") or {}) | gpus
    container = {name: given[name] for name in _OF_CONTAINER if given.get(name)}
    pod = {name: given[name] for name in _OF_POD if given.get(name)}
    template: Object = {"spec": {"containers": [{"name": SHORT_FORM_CONTAINER, **container}]} | pod}
    if metadata := {key: given[name] for name, key in _OF_METADATA.items() if given.get(name)}:
        template["metadata"] = metadata
    return template


def field_in_short_form(field_in_pod: str) -> str:
    for name, key in _OF_METADATA.items():
        field_in_pod = field_in_pod.replace(f"metadata.{key}", f"spec.{name}")
    return field_in_pod.replace("spec.containers[0].", "spec.")
