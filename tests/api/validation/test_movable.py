"""What may change while a job is suspended and has no pods, and what still may not."""

import pytest

from tests.api.support import CONTAINER, POD, TASK, edited, short_job, task_job

_INIT = f"{POD}.initContainers[0]"
_BASE = {f"{_INIT}.name": "setup", f"{_INIT}.image": "a", f"{CONTAINER}.resources.limits.cpu": 0.5}
_TERM = {"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
MOVES = {
    "spec.nodeSelector": {"pool": "b"},
    "spec.tolerations": [{"key": "a"}],
    "spec.resources": {"requests": {"cpu": 0.5}},
    "spec.gpuResource": "amd.com/gpu",
    f"{POD}.nodeSelector": {"pool": "b"},
    f"{POD}.tolerations": [{"key": "a"}],
    f"{POD}.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution": [_TERM],
    f"{POD}.resources.limits.cpu": 4,
    f"{CONTAINER}.resources.limits.cpu": 1.5,
    f"{_INIT}.resources.limits.cpu": 1,
}
OTHER_EDITS = {
    f"{CONTAINER}.image": "other",
    f"{CONTAINER}.env": [{"name": "A"}],
    f"{_INIT}.command": ["a"],
    f"{POD}.initContainers": None,
    f"{POD}.hostNetwork": True,
    f"{POD}.volumes": [{"name": "a", "emptyDir": {"sizeLimit": 1}}],
    f"{TASK}.template.metadata.labels": {"a": "b"},
}


def objections(server, changes, *, suspend=True, phase="Aborted"):
    is_long = any(path.startswith(TASK) for path in changes)
    job = edited(task_job(_BASE) if is_long else short_job(), {"spec.suspend": suspend})
    stored, path = server.call("POST", server.jobs, job), f"{server.jobs}/demo"
    try:
        if phase:
            counts = ("attempt", "retryCount", "disruptionCount", "gpus", "observedGeneration")
            status = {"phase": phase, **dict.fromkeys(counts, 0)}
            stored = server.call("PUT", f"{path}/status", stored | {"status": status})
        return server._try("PUT", path, edited(stored, changes))
    finally:
        server.call("DELETE", path)


@pytest.mark.parametrize("field", MOVES)
def test_a_job_moves_only_once_its_pods_are_gone(server, field):
    move = {field: MOVES[field]}
    assert objections(server, move) == {}
    assert objections(server, move, phase=None) == {}
    assert objections(server, move | {"spec.suspend": False}) == {}
    for refused in (
        objections(server, move, phase="Aborting"),
        objections(server, move | {"spec.suspend": True}, suspend=False, phase="Running"),
        objections(server, move, suspend=False, phase=None),
        # A rule skips writes that change the phase, which no write of the spec may pass for.
        objections(server, move | {"status.phase": "Aborted"}, phase="Running"),
    ):
        assert list(refused) == ["spec.tasks" if field.startswith(TASK) else field]
        assert "suspend it first" in str(refused)


@pytest.mark.parametrize("field", OTHER_EDITS)
def test_the_rest_of_a_template_stays_frozen(server, field):
    assert list(objections(server, {field: OTHER_EDITS[field]})) == [f"{TASK}.template"]
