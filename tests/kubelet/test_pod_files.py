"""What a restart in place puts back in a real container, whose root is an overlay."""

import pytest

from tests.kubelet.jobs import task
from tests.kubelet.real import images
from tests.support.specs import on

pytestmark = pytest.mark.node

# The third attempt changes an installed package, of which the pod has no copy.
SCRIPT = """
import os, pathlib, pip, sys
attempt = int(os.environ["GPUJOB_ATTEMPT"])
of_the_image = pathlib.Path(pip.__file__)
assert "spoilt" not in of_the_image.read_text()
for folder in ("/outputs", "/root/.cache/torch_extensions", "/dev/shm/segment", "/empty/made"):
    os.makedirs(folder)
if attempt == 2:
    of_the_image.write_text("spoilt")
sys.exit(attempt < 3)
"""


def test_each_attempt_finds_a_fresh_container_or_gets_one(node, jobs):
    node.load("example/python:1", images.python())
    container = {"name": "main", "image": "example/python:1", "command": ["python", "-c", SCRIPT]}
    container["volumeMounts"] = [{"name": "empty", "mountPath": "/empty"}]
    spec = {
        "tasks": [task("a", container, volumes=[{"name": "empty", "emptyDir": {}}])],
        "policies": [on("PodFailed", "RestartJob")],
        "recovery": {"mode": "InPlace"},
        "maxRetry": 3,
    }
    jobs.apply("job", spec)
    status = jobs.final_status("job")
    assert (status["phase"], status["attempt"]) == ("Succeeded", 3)
    assert [failure.get("exception") for failure in status["failures"]] == [None] * 3
    assert len({version["metadata"]["uid"] for version in jobs.pods.of("job-a-0")}) == 2
