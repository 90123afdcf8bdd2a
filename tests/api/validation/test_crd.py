import json
import runpy
from pathlib import Path

import pytest

from gpujob.api.validation.crd import crd
from gpujob.api.validation.schema import PYTHON_TYPE, job_schema

SCRIPTS = Path(__file__).parents[3] / "scripts"


def undescribed(schema, path):
    schema = schema.get("items", schema)
    for name, field in schema.get("properties", {}).items() if PYTHON_TYPE in schema else ():
        if not field.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


def test_every_field_has_a_description():
    # The API server describes these three itself.
    assert list(undescribed(job_schema(), "")) == [".apiVersion", ".kind", ".metadata"]


def test_the_crd_fits_the_annotation_of_client_side_apply(control_plane):
    command = ("create", "--save-config", "--dry-run=client", "-ojson", "-f-")
    stored = json.loads(control_plane.kubectl(*command, stdin=json.dumps(crd())).stdout)
    applied = stored["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
    assert json.loads(applied)["spec"] == crd()["spec"]
    assert len(applied.encode()) < 256 * 1024


@pytest.mark.parametrize("script", ["generate_core_types.py", "generate_field_reference.py"])
def test_a_generated_file_is_up_to_date(script):
    generator = runpy.run_path(str(SCRIPTS / script))
    assert generator["TARGET"].read_text() == generator["text"](), f"run scripts/{script}"
