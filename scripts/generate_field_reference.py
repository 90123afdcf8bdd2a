"""Write docs/fields.md from the resource's types."""

from pathlib import Path

from gpujob.api.core_types import core_schema
from gpujob.api.frozen import MUTABLE
from gpujob.api.model import DNS_LABEL, DNS_SUBDOMAIN, DURATION
from gpujob.api.rules import RULES
from gpujob.api.schema import PYTHON_TYPE, job_schema

TARGET = Path(__file__).parents[1] / "docs/fields.md"

INTRODUCTION = """\
# Fields

Every field of a `GpuJob` (`gpucloud.dev/v1`). `kubectl explain gpujob.spec` shows the same.
`scripts/generate_field_reference.py` writes this page from the types.

Once a job is created, only the fields marked *mutable* can change, and a volume's
`volumeClaimName` where it has a `volumeClaim`. A suspended job
[can also move](clusters.md#moving-a-job).
Types without a link, such as `PodTemplateSpec`, are Kubernetes' own."""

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


def row(name, owner):
    schema = owner["properties"][name]
    notes = ["required"] * (name in owner.get("required", ()))
    notes += ["*mutable*"] * (name in MUTABLE.get(owner[PYTHON_TYPE], ()))
    notes += [note.format(schema[key]) for key, note in LIMITS.items() if key in schema]
    notes += [f"unique by `{key}`" for key in schema.get("x-kubernetes-list-map-keys", ())]
    if "default" in schema:
        notes.append(f"default {schema['default']}")
    description = escaped(schema.get("description", ""))
    return f"| `{name}` | {type_name(schema)} | {description} | {', '.join(notes)} |"


def escaped(words):
    return " ".join(words.split()).replace("<", r"\<").replace("|", r"\|")


def section(schema):
    kind = schema[PYTHON_TYPE]
    lines = [f"## {kind.__name__}", "", "| Field | Type | Meaning | Notes |", "|---|---|---|---|"]
    lines += (row(name, schema) for name in schema["properties"])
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
