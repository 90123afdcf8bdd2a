"""One module in `gpujob.convert` adds a kind of job."""

import sys

import pytest

from gpujob import convert
from tests.files.samples import CONFIG_MAP

MODULE = """
from gpujob.api.model import InvalidJob, Mistake
from gpujob.convert import Conversion, Converter

def convert(job, find):
    if not (runtime := find("ToyRuntime", job["spec"].get("runtime"))):
        raise InvalidJob(Mistake(("spec", "runtime"), "not in the input"))
    spec = {"image": runtime["image"], "gpus": 1, "replicas": job["spec"].get("nodes", 1)}
    header = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": job["metadata"]}
    return Conversion(header | {"spec": spec}, [], {("spec", "replicas"): ("spec", "nodes")})

TOY = Converter("ToyJob", ("toys.dev/v2", "toys.dev/v1"), "ToyJob", convert, ("ToyRuntime",))
GAME = Converter("GameJob", ("toys.dev/v2",), "GameJob", convert, ("ToyRuntime",))
"""
TOY = """\
apiVersion: toys.dev/v1
kind: ToyJob
metadata: {name: toy}
spec:
  runtime: torch
  nodes: 3
"""
RUNTIME = "{apiVersion: toys.dev/v1, kind: ToyRuntime, metadata: {name: torch}, image: trainer}\n"


@pytest.fixture(autouse=True)
def _toy_module(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(MODULE)
    monkeypatch.setattr(convert, "__path__", [*convert.__path__, str(tmp_path)])
    convert.converters.cache_clear()
    yield
    convert.converters.cache_clear()
    del sys.modules["gpujob.convert.toy"], convert.toy


@pytest.mark.parametrize("runtime", [RUNTIME, f"kind: List\nitems:\n- {RUNTIME}"])
def test_a_job_takes_in_a_later_object_which_then_is_not_skipped(read, runtime):
    (loaded,) = read(f"{TOY}---\n{runtime}---\n{CONFIG_MAP}")
    assert loaded.document["spec"] == {"image": "trainer", "gpus": 1, "replicas": 3}
    (warning,) = loaded.warnings
    assert "skipped ConfigMap" in warning
    assert "ToyJob" in convert.kinds_in_words()


@pytest.mark.parametrize(
    ("written", "instead", "mistake"),
    [
        ("nodes: 3", "nodes: many", "job.yaml:6: spec.nodes: must be"),
        ("torch", "jax", "job.yaml:5: spec.runtime: not in the input"),
        ("ToyJob", "ToyJb", 'job.yaml:2: kind: "ToyJb" is unknown; did you mean ToyJob?'),
        ("ToyJob", "GameJob", 'job.yaml:1: apiVersion: "toys.dev/v1" is unknown; did you mean'),
    ],
)
def test_a_mistake_points_into_the_original(refusal, written, instead, mistake):
    (line,) = refusal(f"{TOY.replace(written, instead)}---\n{RUNTIME}")
    assert line.startswith(mistake)
