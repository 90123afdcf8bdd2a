"""What the real API server lets an update change."""

import pytest

from gpujob.api.types.spec import Spec, TaskSpec
from gpujob.api.validation.immutable import FROZEN_TOGETHER, MUTABLE
from gpujob.api.validation.schema import job_schema
from tests.api.cases import CLAIM, NAME, PARTITIONS, POLICY, TASK_GANG, TWO_BY_ONE
from tests.api.support import CONTAINER, TASK, on, short_job, task, task_job

# For each field, a value that is valid on its own: first one, then another.
VALUES = {
    "spec.image": ("a", "b"),
    "spec.command": (["a"], ["b"]),
    "spec.gpus": (2, 0),
    "spec.gpuResource": ("amd.com/gpu", "habana.ai/gaudi"),
    "spec.replicas": (2, 0),
    "spec.env": ([{"name": "A"}], [{"name": "A", "value": "b"}]),
    "spec.resources": ({"limits": {"cpu": 1}}, {"limits": {"cpu": 2}}),
    "spec.nodeSelector": ({"pool": "a"}, {"pool": "b"}),
    "spec.tolerations": ([{"key": "a"}], [{"key": "b"}]),
    "spec.workingDir": ("/a", "/b"),
    "spec.envFrom": tuple([{"secretRef": {"name": name}}] for name in "ab"),
    "spec.serviceAccountName": ("a", "b"),
    "spec.imagePullSecrets": ([{"name": "a"}], [{"name": "b"}]),
    "spec.runtimeClassName": ("a", "b"),
    "spec.securityContext": ({"runAsUser": 1}, {"runAsUser": 2}),
    "spec.capabilities": (["IPC_LOCK"], ["SYS_PTRACE"]),
    "spec.resourceClaims": tuple([{"name": "a", "resourceClaimName": name}] for name in "ab"),
    "spec.podLabels": ({"team": "a"}, {"team": "b"}),
    "spec.podAnnotations": ({"team": "a"}, {"team": "b"}),
    "spec.setupRun": (1, 2),
    "spec.outputs": ({"claim": "a"}, {"claim": "b"}),
    "spec.dev": ({"folder": "/a"}, {"folder": "/b"}),
    "spec.setup": ("a", "b"),
    "spec.keepEntrypoint": (False, True),
    "spec.stdin": (False, True),
    "spec.tty": (False, True),
    "spec.plugins": ({"svc": []}, {"svc": ["--disable-network-policy"]}),
    "spec.volumes": tuple([{"mountPath": path, "volumeClaimName": "a"}] for path in ("/a", "/b")),
    "spec.minAvailable": (1, 0),
    "spec.minSuccess": (1, 2),
    "spec.policies": ([on(1)], [on(2)]),
    "spec.maxRetry": (1, 2),
    "spec.maxDisruptions": (1, 2),
    "spec.activeDeadlineSeconds": (1, 2),
    "spec.ttlSecondsAfterFinished": (1, 2),
    "spec.notify": ("team", "ops"),
    "spec.stallTimeout": ("1m", "2m"),
    "spec.idleTimeout": ("1m", "2m"),
    "spec.after": tuple([{"job": name, "condition": "Finished"}] for name in "ab"),
    "spec.concurrency": tuple({"group": "g", "limit": limit} for limit in (1, 2)),
    "spec.run": (1, 2),
    "spec.stop": tuple({"signal": "SIGTERM", "gracePeriod": time} for time in ("1m", "2m")),
    "spec.recovery": tuple({"mode": "InPlace", "preload": [module]} for module in "ab"),
    "spec.suspend": (True, False),
    "spec.request": tuple({"id": id, "action": "RestartJob"} for id in "ab"),
    "spec.schedulerName": ("a", "b"),
    "spec.queue": ("a", "b"),
    "spec.priorityClassName": ("a", "b"),
    "spec.networkTopology": ({"mode": "hard"}, {"mode": "soft"}),
    f"{TASK}.replicas": (3, 0),
    f"{TASK}.minAvailable": (1, 2),
    f"{TASK}.maxRetry": (1, 2),
    f"{TASK}.policies": ([on(1)], [on(2)]),
    f"{TASK}.dependsOn": ({"iteration": "any"}, {"iteration": "all"}),
    PARTITIONS: (TWO_BY_ONE, {"totalPartitions": 1, "partitionSize": 2}),
    f"{TASK}.topologyPolicy": ("none", "restricted"),
}
CHANGEABLE = {
    *(f"spec.{name}" for name in ("image", "command", "gpus", "replicas", "minAvailable")),
    *(f"spec.{name}" for name in ("priorityClassName", "suspend", "request", "maxRetry")),
    *("spec.maxDisruptions", "spec.activeDeadlineSeconds", "spec.ttlSecondsAfterFinished"),
    *(
        "spec.after",
        "spec.concurrency",
        "spec.run",
        "spec.setupRun",
        "spec.notify",
        "spec.stallTimeout",
        "spec.idleTimeout",
        f"{TASK}.replicas",
        f"{TASK}.minAvailable",
    ),
}

_MADE = {"spec.volumes": [{"mountPath": "/a", "volumeClaim": CLAIM}]}
_NAMED = {"spec.volumes": [{"mountPath": "/a", "volumeClaimName": "a"}]}
_VOLUME = "spec.volumes[0]"
_TWO = {"spec.tasks": [task("a"), task("b")]}
_GANG = {f"{POLICY}.gang": {}}
_BLOCKS = {
    "schedulingConstraints": {"topology": [{"key": "rack"}]},
    "disruptionMode": {"all": {}},
    "resourceClaims": [{"name": "a", "resourceClaimName": "a"}],
}
# The job at first, the update, and the field at which it is refused.
UPDATES = {
    "labels": ({}, {"metadata.labels.team": "a"}, None),
    "a template": ({}, {f"{CONTAINER}.image": "other"}, f"{TASK}.template"),
    "a template's quantity": (
        {f"{CONTAINER}.resources.limits.cpu": 0.5},
        {f"{CONTAINER}.resources.limits.cpu": 1},
        "spec.tasks",
    ),
    "scaling beside a fraction": (
        {f"{CONTAINER}.resources.limits.cpu": 0.5},
        {f"{TASK}.replicas": 3},
        None,
    ),
    "a task's name": ({}, {f"{TASK}.name": "other"}, "spec.tasks"),
    "a task more": ({}, {"spec.tasks": [task(), task("b")]}, "spec.tasks"),
    "a task less": (_TWO, {"spec.tasks": [task("a")]}, "spec.tasks"),
    "the tasks' order": (_TWO, {"spec.tasks": [task("b"), task("a")]}, "spec.tasks"),
    "to the short form": ({}, {"spec": short_job()["spec"]}, "spec.tasks"),
    "naming a made claim": (_MADE, {f"{_VOLUME}.volumeClaimName": "b"}, None),
    "a made claim": (_MADE, {f"{_VOLUME}.volumeClaim.volumeName": "b"}, f"{_VOLUME}.volumeClaim"),
    "a named claim": (_NAMED, {f"{_VOLUME}.volumeClaimName": "b"}, f"{_VOLUME}.volumeClaimName"),
    "a gang's size": (_GANG, {f"{POLICY}.gang.minCount": 1}, None),
    "a task's gang size": ({f"{TASK_GANG}.minCount": 2}, {f"{TASK_GANG}.minCount": 1}, None),
    "a gang's groups": (_GANG, {f"{POLICY}.gang.minGroupCount": 1}, f"{POLICY}.gang.minGroupCount"),
    "scheduling": ({}, _GANG, "spec.scheduling"),
    "a task's scheduling": ({}, {TASK_GANG: {}}, f"{TASK}.scheduling"),
    "a policy more": ({"spec.scheduling": {}}, _GANG, POLICY),
    **{
        name: (_GANG, {f"spec.scheduling.{name}": value}, f"spec.scheduling.{name}")
        for name, value in _BLOCKS.items()
    },
    "scaling to index 9": ({NAME: "a" * 54}, {f"{TASK}.replicas": 10}, None),
    "T20 scaling to index 10": ({NAME: "a" * 54}, {f"{TASK}.replicas": 11}, NAME),
    "T20 scaling below minSuccess": (
        {"spec.minSuccess": 2},
        {f"{TASK}.replicas": 1},
        "spec.minSuccess",
    ),
    "scaling below a minimum": (
        {f"{TASK}.minAvailable": 2},
        {f"{TASK}.replicas": 1},
        f"{TASK}.minAvailable",
    ),
    "scaling with the minimum": (
        {"spec.minAvailable": 2},
        {f"{TASK}.replicas": 1, "spec.minAvailable": 1},
        None,
    ),
    "scaling partitions": ({PARTITIONS: TWO_BY_ONE}, {f"{TASK}.replicas": 3}, f"{TASK}.replicas"),
}


@pytest.mark.parametrize("field", VALUES)
def test_a_field_is_either_mutable_or_frozen(server, field):
    first, second = VALUES[field]
    job = task_job if field.startswith(TASK) or field == "spec.minSuccess" else short_job
    expected = set() if field in CHANGEABLE else {field}
    if field.removeprefix("spec.") in FROZEN_TOGETHER:
        expected = {"spec"}
    assert set(server.on_update(job({field: first}), {field: second})) == expected
    assert set(server.on_update(job(), {field: first})) == expected
    if field not in ("spec.image", "spec.gpus"):
        assert set(server.on_update(job({field: first}), {field: None})) == expected


def test_code_can_change_but_not_come_or_go_and_a_first_command_stays(server):
    first, second = ({"spec.code": {"digest": digest, "parts": 1}} for digest in "ab")
    assert not server.on_update(short_job(first), second | {"spec.firstCommand": []})
    assert set(server.on_update(short_job(), first)) == {"spec.code"}
    gone = {"spec.code": None, "spec.firstCommand": None}
    has_both = short_job(first | {"spec.firstCommand": ["a"]})
    assert server.on_update(has_both, gone).keys() == gone.keys()
    assert not server.on_update(has_both, gone | {"spec.run": 1})


def test_every_field_is_tried():
    spec = job_schema()["properties"]["spec"]["properties"]
    fields = {f"spec.{name}" for name in spec}
    fields |= {f"{TASK}.{name}" for name in spec["tasks"]["items"]["properties"]}
    elsewhere = {"spec.tasks", "spec.scheduling", "spec.code", "spec.firstCommand"}
    elsewhere |= {f"{TASK}.{name}" for name in ("name", "template", "scheduling")}
    assert fields - elsewhere == VALUES.keys()
    mutable = {f"spec.{n}" for n in MUTABLE[Spec]} | {f"{TASK}.{n}" for n in MUTABLE[TaskSpec]}
    assert mutable == CHANGEABLE


@pytest.mark.parametrize(("before", "changes", "field"), UPDATES.values(), ids=UPDATES)
def test_an_update_is_judged_at_its_field(server, before, changes, field):
    assert set(server.on_update(task_job(before), changes)) == ({field} if field else set())


def test_a_gang_cannot_become_basic(server):
    assert f"{POLICY}.gang" in server.on_update(task_job(_GANG), {POLICY: {"basic": {}}})


def test_scaling_a_lone_pod_whose_name_has_no_room_is_told_the_limit(server):
    assert "63" in server.on_update(short_job({NAME: "a" * 60}), {"spec.replicas": 2})[NAME]
