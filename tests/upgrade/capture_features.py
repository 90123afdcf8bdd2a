"""Stores the jobs of `released_jobs`, and all that they own, as the second release leaves them.

`python -m tests.upgrade.capture_features` wrote the file. Never change it.
"""

import json
import lzma
import tempfile
from pathlib import Path

from tests.upgrade.capture import STORED
from tests.upgrade.releases import SECOND, unpack
from tests.upgrade.scene import released_scene

FEATURES = STORED / SECOND / "features.json.xz"


def capture(released, notes):
    with released_scene(released, notes) as scene, scene.controller(released):
        kubectl = scene.cluster.kubectl
        kubectl("patch", "gj", "suspended", "--type=merge", '-p={"spec":{"suspend":true}}')
        for index in 0, 1:
            scene.tell("finishes", index, "finish")
        for attempt in 1, 2, 3:
            scene.seen("hub-crashes", attempt)
            scene.tell("hub-crashes", 0, "crash")
        for job, phase in {"suspended": "Aborted", "finishes": "Succeeded"}.items():
            scene.status(job, phase=phase)
        scene.status("hub-crashes", phase="Failed")
        kubectl("cordon", "local-0")  # So that the next restart stays half done.
        kubectl("delete", "pod", "evicted-worker-1")
        scene.status("evicted", attempt=2)
        kubectl("wait", "pod/evicted-worker-1", "--for=create")
        kubectl("wait", "gj/evicted", "--for=jsonpath={.status.waiting.reason}=Unschedulable")
        items = scene.get("gj,secrets,configmaps,services,pods")["items"]
    return [
        item for item in items if item["kind"] == "GpuJob" or "ownerReferences" in item["metadata"]
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as notes:
        objects = capture(unpack(SECOND, Path(source)), Path(notes))
    FEATURES.write_bytes(lzma.compress(json.dumps(objects, indent=1).encode()))
