"""Write docs/fields.md from the resource's types."""

from pathlib import Path

from gpujob.api.model import DNS_LABEL, DNS_SUBDOMAIN, DURATION
from gpujob.api.validation.core_types import core_schema
from gpujob.api.validation.immutable import MUTABLE
from gpujob.api.validation.rules import RULES
from gpujob.api.validation.schema import PYTHON_TYPE, job_schema

TARGET = Path(__file__).parents[1] / "docs/fields.md"

INTRODUCTION = """\
# Fields

<!-- Written by scripts/generate_field_reference.py. -->

These are the fields of a `GpuJob` (`gpucloud.dev/v1`), as `kubectl explain gpujob.spec` shows them.
Those in **bold** are required. Types without a link are Kubernetes' own. Unless a field says
otherwise, a DNS label has at most 63 characters, a DNS subdomain 253 and a duration 32.

Once a job is created, only the fields marked *mutable* can change, and a volume's
`volumeClaimName` where it has a `volumeClaim`. A suspended job
[can also move](clusters.md#moving-a-job)."""

SHORT_FORM = "Short form: "
OF_SHORT_FORM = "The short form has these in place of `tasks`:"

CORE_TYPES = (
    "PodTemplateSpec",
    "PersistentVolumeClaimSpec",
    "ResourceRequirements",
    "EnvVar",
    "EnvFromSource",
    "Toleration",
    "LocalObjectReference",
    "PodSecurityContext",
)
PATTERNS = {DNS_LABEL: "DNS label", DNS_SUBDOMAIN: "DNS subdomain", DURATION: "duration"}
USUAL_LENGTHS = {(DNS_LABEL, 63), (DNS_SUBDOMAIN, 253), (DURATION, 32)}
LIMITS = {
    "minimum": "at least {:,}",
    "maximum": "at most {:,}",
    "maxLength": "length at most {:,}",
    "maxItems": "length at most {:,}",
    "maxProperties": "length at most {:,}",
}


def type_name(schema):
    if PYTHON_TYPE in schema:
        name = schema[PYTHON_TYPE].__name__
        return f"[{name}](#{name.lower()})" if "properties" in schema else "`{}`"
    if "items" in schema:
        return f"list of {type_name(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map to {type_name(schema['additionalProperties'])}"
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "properties" in schema:
        shape = schema["properties"]
        return next((n for n in CORE_TYPES if core_schema(n)["properties"] == shape), "ObjectMeta")
    if schema.get("format") == "date-time":
        return "time"
    return PATTERNS.get(schema.get("pattern"), schema["type"])


def notes(name, owner):
    schema = owner["properties"][name]
    if name in MUTABLE.get(owner[PYTHON_TYPE], ()):
        yield "*mutable*"
    if (schema.get("pattern"), schema.get("maxLength")) not in USUAL_LENGTHS:
        yield from (note.format(schema[key]) for key, note in LIMITS.items() if key in schema)
    yield from (f"unique by `{key}`" for key in schema.get("x-kubernetes-list-map-keys", ()))
    if "default" in schema:
        yield f"default {schema['default']}"


def row(name, owner):
    schema = owner["properties"][name]
    title = f"**`{name}`**" if name in owner.get("required", ()) else f"`{name}`"
    kind = "; ".join([type_name(schema), *notes(name, owner)])
    words = escaped(schema.get("description", "").removeprefix(SHORT_FORM))
    if is_short_form(schema):
        words = words[0].upper() + words[1:]
    return f"| {title} | {kind} | {words} |"


def is_short_form(field):
    return field.get("description", "").startswith(SHORT_FORM)


def escaped(words):
    return " ".join(words.split()).replace("<", "&lt;").replace("|", r"\|")


def table(names, owner):
    return ["", "| Field | Type | Meaning |", "|---|---|---|", *(row(n, owner) for n in names)]


def section(schema):
    kind, fields = schema[PYTHON_TYPE], schema["properties"]
    short = [name for name, field in fields.items() if is_short_form(field)]
    lines = [f"## {kind.__name__}", *table([n for n in fields if n not in short], schema)]
    if short:
        lines += ["", OF_SHORT_FORM, *table(short, schema)]
    if rules := RULES.get(kind):
        lines += ["", "Rules:", ""]
        lines += (f"- {f'`{r.field}`: ' if r.field else ''}{escaped(r.message)}" for r in rules)
    return "\n".join(lines)


def own_types(schema):
    """Depth first, so that a type comes soon after its first use."""
    schema = schema.get("items", schema)
    if PYTHON_TYPE in schema and "properties" in schema:
        yield schema
        for field in schema["properties"].values():
            yield from own_types(field)


def text():
    sections = {schema[PYTHON_TYPE]: section(schema) for schema in own_types(job_schema())}
    return "\n\n".join([INTRODUCTION, *sections.values()]) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text())
