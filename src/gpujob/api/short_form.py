"""Where each field of the short form goes in a pod template, and the way back."""

import msgspec

from gpujob.api.model import Object
from gpujob.api.names import GPU, SHORT_FORM_CONTAINER
from gpujob.api.types.spec import ShortForm, Spec, fields_marked

_OF_CONTAINER = fields_marked(ShortForm.CONTAINER)
_OF_POD = fields_marked(ShortForm.POD)
_OF_METADATA = {
    name: name.removeprefix("pod").lower() for name in fields_marked(ShortForm.METADATA)
}

FIELDS = fields_marked(*ShortForm)
_ATTRIBUTES = dict(zip(Spec.__struct_encode_fields__, Spec.__struct_fields__, strict=True))
LISTS = tuple(name for name in FIELDS if getattr(Spec(), _ATTRIBUTES[name]) == ())


def given_fields(spec: Spec) -> Object:
    """The short form's fields that the spec sets, by their names on the wire."""
    values = {name: getattr(spec, _ATTRIBUTES[name]) for name in FIELDS}
    return {name: value for name, value in values.items() if value not in (None, ())}


def pod_template(spec: Spec) -> Object:
    """The template of the one task that a short-form spec stands for."""
    given = msgspec.json.decode(msgspec.json.encode(given_fields(spec)))  # A copy, with lists.
    if spec.gpus:
        resources = given.setdefault("resources", {})
        gpus = {spec.gpu_resource or GPU: str(spec.gpus)}
        resources["limits"] = (resources.get("limits") or {}) | gpus
    if spec.resource_claims:
        claims = [{"name": claim.get("name")} for claim in spec.resource_claims]
        given.setdefault("resources", {}).setdefault("claims", claims)
    container = {name: given[name] for name in _OF_CONTAINER if given.get(name)}
    if spec.stdin and not spec.tty:
        container["stdinOnce"] = True  # Or the end of a pipe would never reach the command.
    if spec.capabilities:
        container["securityContext"] = {"capabilities": {"add": given["capabilities"]}}
    pod = {name: given[name] for name in _OF_POD if given.get(name)}
    template: Object = {"spec": {"containers": [{"name": SHORT_FORM_CONTAINER, **container}]} | pod}
    if metadata := {key: given[name] for name, key in _OF_METADATA.items() if given.get(name)}:
        template["metadata"] = metadata
    return template


def field_in_short_form(field_in_pod: str) -> str:
    """The field of the job that a field of its pod came from, for error messages."""
    for name, key in _OF_METADATA.items():
        field_in_pod = field_in_pod.replace(f"metadata.{key}", f"spec.{name}")
    return field_in_pod.replace("spec.containers[0].", "spec.")
