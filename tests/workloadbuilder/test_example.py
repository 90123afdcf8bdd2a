import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.workloadbuilder.support import assert_valid

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLE = REPOSITORY / "examples" / "workloadbuilder"
MANIFEST = EXAMPLE / "roleset.yaml"


def run(*manifests):
    command = [sys.executable, EXAMPLE / "roleset.py", *manifests]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_example_prints_linked_objects_in_the_order_to_create_them():
    result = run(MANIFEST)
    assert result.returncode == 0, result.stderr
    objects = list(yaml.safe_load_all(result.stdout))
    for obj in objects:
        assert_valid(obj)
    workload, parent, learner, actor, *pods = objects
    assert workload["kind"] == "Workload"
    assert parent["spec"]["schedulingPolicy"] == {"gang": {"minGroupCount": 2}}
    for group in (learner, actor):
        assert group["spec"]["parentCompositePodGroupName"] == parent["metadata"]["name"]
    joined = [pod["spec"]["schedulingGroup"]["podGroupName"] for pod in pods]
    assert joined == ["rl-learner"] * 2 + ["rl-actor"] * 3


def test_the_example_allows_a_resize_and_refuses_a_move(tmp_path):
    edited = tmp_path / "edited.yaml"
    edited.write_text(
        MANIFEST.read_text().replace("minCount: 2", "minCount: 3").replace("/rack", "/row")
    )
    result = run(edited, MANIFEST)
    assert result.returncode == 1
    assert result.stderr == "spec.roles[0].scheduling.schedulingConstraints: is immutable\n"


def test_the_code_in_the_documentation_runs():
    page = (REPOSITORY / "docs" / "workloadbuilder.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(code, names)
    assert_valid(names["workload"])
    assert_valid(names["group"])
