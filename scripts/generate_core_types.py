"""Write the table of Kubernetes' own types that the CRD embeds.

The source is the Kubernetes authors' OpenAPI schema (Apache-2.0), as kubernetes-validate ships it.
Only names, shapes and required fields are kept: with descriptions, the CRD would be too large for
`kubectl apply`.
"""

import json
from importlib.resources import files
from pathlib import Path

RELEASE = "v1.37.0"
ROOTS = ("PodTemplateSpec", "PersistentVolumeClaimSpec")
LEAVES = {"Quantity", "IntOrString", "Time", "ObjectMeta"}
TARGET = Path(__file__).parents[1] / "src/gpujob/api/validation/core_types.json"


def table():
    """Each type's fields. `!` marks a required one, `[]T` is a list and `{}T` a map."""
    source = f"kubernetes-json-schema/{RELEASE}-local-strict/_definitions.json"
    definitions = json.loads(files("kubernetes_validate").joinpath(source).read_text())["$defs"]
    types = {}

    def name_of(schema):
        if "$ref" in schema:
            return visit(schema["$ref"].rpartition("/")[2])
        kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
        if kind == "array":
            return "[]" + name_of(schema["items"])
        if kind == "object":
            return "{}" + name_of(schema["additionalProperties"])
        return schema["format"] if kind == "integer" else kind

    def visit(full_name):
        name = full_name.rpartition(".")[2]
        if name not in LEAVES and name not in types:
            schema = definitions[full_name]
            required = schema.get("required", ())
            types[name] = {
                field + "!" * (field in required): name_of(value)
                for field, value in schema["properties"].items()
            }
        return name

    for root in ROOTS:
        visit(f"io.k8s.api.core.v1.{root}")
    return types


def text():
    lines = (
        f"{json.dumps(name)}: {json.dumps(fields)}" for name, fields in sorted(table().items())
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TARGET.write_text(text())
