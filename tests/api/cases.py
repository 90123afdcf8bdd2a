"""New jobs, each with the one field at which it is refused, or None if it is accepted."""

from tests.api.support import CONTAINER, POD, TASK, on, short_job, task, task_job

NAME = "metadata.name"
POLICY = "spec.scheduling.schedulingPolicy"
TASK_GANG = f"{TASK}.scheduling.schedulingPolicy.gang"
PARTITIONS = f"{TASK}.partitionPolicy"
TWO_BY_ONE = {"totalPartitions": 2, "partitionSize": 1}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def policy_cases(owner):
    field = f"{owner}.policies"
    lists = {
        "events and exit codes": ([on("PodFailed"), on(["PodEvicted"]), on(1), on(-2)], None),
        "an event twice in one": ([on("PodFailed", events=["PodFailed"])], None),
        "an event in two": ([on("PodFailed"), on(["Unknown", "PodFailed"])], field),
        "* and an exit code": ([on("*"), on(42)], None),
        "* and an event": ([on("*"), on("PodFailed")], field),
        "* and an event in one": ([on(["*", "PodFailed"])], field),
        "an exit code in two": ([on(42), on(42, "AbortJob")], field),
        "exit code 0": ([on(0)], f"{field}[0].exitCode"),
        "no cause": ([on([])], f"{field}[0]"),
        "two kinds of cause": ([on("PodFailed", exitCode=1)], f"{field}[0]"),
        "an internal event": ([on("OutOfSync")], f"{field}[0].event"),
        "an internal action": ([on("PodFailed", "SyncJob")], f"{field}[0].action"),
        "T11 a misspelt action": ([on(42, "RestartJbo")], f"{field}[0].action"),
        "a timeout": ([on("PodPending", timeout="1h30.5m")], None),
        "a timeout with no unit": ([on("PodPending", timeout="90")], f"{field}[0].timeout"),
    }
    return {f"{field}: {name}": ({field: p}, at) for name, (p, at) in lists.items()}


def volumes(*entries):
    return {"spec.volumes": [{"mountPath": "/data", **entry} for entry in entries]}


def waits(*names):
    return {"spec.tasks": [task("a"), task("b", dependsOn={"name": names})]}


# Volcano has these fields too, so its jobs must get the same verdicts.
SHARED = {
    "as it is": ({}, None),
    **policy_cases("spec"),
    **policy_cases(TASK),
    "zeros": ({f"{TASK}.replicas": 0, "spec.maxRetry": 0, "spec.minAvailable": 0}, None),
    "negative retries": ({"spec.maxRetry": -1}, "spec.maxRetry"),
    "negative TTL": ({"spec.ttlSecondsAfterFinished": -1}, "spec.ttlSecondsAfterFinished"),
    "task minimum at replicas": ({f"{TASK}.minAvailable": 2}, None),
    "task minimum past replicas": ({f"{TASK}.minAvailable": 3}, f"{TASK}.minAvailable"),
    "minimums at the total": ({"spec.minAvailable": 2, "spec.minSuccess": 2}, None),
    "minimum past the total": ({"spec.minAvailable": 3}, "spec.minAvailable"),
    "T20 minSuccess past the total": ({"spec.minSuccess": 3}, "spec.minSuccess"),
    "the most pods": ({f"{TASK}.replicas": 100_000}, None),
    "too many pods": ({"spec.tasks": [task("a"), task("b", replicas=99_999)]}, "spec.tasks"),
    "a task name twice": ({"spec.tasks": [task(), task()]}, "spec.tasks[1].name"),
    "a task name in capitals": ({f"{TASK}.name": "Worker"}, f"{TASK}.name"),
    "no template": ({f"{TASK}.template": None}, f"{TASK}.template"),
    "no pod spec": ({POD: None}, POD),
    "no container": ({f"{POD}.containers": []}, POD),
    "an unnamed container": ({f"{CONTAINER}.name": None}, f"{CONTAINER}.name"),
    "an unknown pod field": ({f"{POD}.priorityClass": "high"}, f"{POD}.priorityClass"),
    "a number for an argument": ({f"{CONTAINER}.args": [1]}, f"{CONTAINER}.args[0]"),
    "half a CPU": ({f"{CONTAINER}.resources.limits.cpu": 0.5}, None),
    "a named port": ({f"{CONTAINER}.readinessProbe.tcpSocket.port": "http"}, None),
    "no name": ({NAME: None}, NAME),
    "a name in capitals": ({NAME: "Demo"}, NAME),
    "a name of 78 characters": ({NAME: "a" * 78}, NAME),
    "a name that fits index 9": ({NAME: "a" * 54, f"{TASK}.replicas": 10}, None),
    "T20 but not index 10": ({NAME: "a" * 54, f"{TASK}.replicas": 11}, NAME),
    "a dot": ({NAME: "a.b"}, None),
    "T20 a dot under svc": ({NAME: "a.b", "spec.plugins.svc": []}, NAME),
    "a digit first under an implied svc": ({NAME: "7b", "spec.plugins.pytorch": []}, NAME),
    "a plugin with no value": ({"spec.plugins": {"svc": None}, NAME: "a.b"}, NAME),
    "a generated name": ({"metadata": {"generateName": "a" * 49}}, None),
    "a bad label": ({"metadata.labels": {"team": "a b"}}, "metadata.labels.team"),
    "a named claim": (volumes({"volumeClaimName": "data"}), None),
    "a made claim": (volumes({"volumeClaim": CLAIM}), None),
    "no claim": (volumes({}), "spec.volumes[0]"),
    "two claims": (volumes({"volumeClaimName": "data", "volumeClaim": CLAIM}), "spec.volumes[0]"),
    "a bad claim name": (volumes({"volumeClaimName": "A"}), "spec.volumes[0].volumeClaimName"),
    "no mount path": ({"spec.volumes": [{"volumeClaimName": "a"}]}, "spec.volumes[0].mountPath"),
    "a colon": (volumes({"mountPath": "/a:b", "volumeClaim": CLAIM}), "spec.volumes[0].mountPath"),
    "a mount path twice": (volumes(*[{"volumeClaim": CLAIM}] * 2), "spec.volumes[1].mountPath"),
    "a dependency": (waits("a"), None),
    "an unknown dependency": (waits("c"), "spec.tasks"),
    "a dependency on itself": (waits("b"), "spec.tasks"),
    "a dependency twice": (waits("a", "a"), "spec.tasks[1].dependsOn.name[1]"),
    "partitions": ({PARTITIONS: TWO_BY_ONE | {"minPartitions": 1}}, None),
    "partitions that miss replicas": (
        {PARTITIONS: TWO_BY_ONE | {"partitionSize": 2}},
        f"{TASK}.replicas",
    ),
    "more partitions needed than made": (
        {PARTITIONS: TWO_BY_ONE | {"minPartitions": 3}},
        f"{PARTITIONS}.minPartitions",
    ),
    "partitions that miss the minimum": (
        {PARTITIONS: TWO_BY_ONE | {"minPartitions": 1}, f"{TASK}.minAvailable": 2},
        f"{TASK}.minAvailable",
    ),
    "one tier": ({"spec.networkTopology": {"mode": "soft", "highestTierAllowed": 0}}, None),
    "two tiers": (
        {"spec.networkTopology": {"highestTierAllowed": 1, "highestTierName": "spine"}},
        "spec.networkTopology",
    ),
}

_WITH_TASKS = {
    "an unnamed task": ({f"{TASK}.name": None}, f"{TASK}.name"),
    "tasks and the short form": ({"spec.replicas": 1}, "spec.tasks"),
    "tasks and a command": ({"spec.command": ["a"]}, "spec.tasks"),
    "tasks and empty lists": ({"spec.command": [], "spec.env": []}, None),
    "a task's gang": ({f"{TASK_GANG}.minCount": 2}, None),
    "a task's gang past replicas": ({f"{TASK_GANG}.minCount": 3}, f"{TASK_GANG}.minCount"),
    "a task with groups": ({f"{TASK_GANG}.minGroupCount": 1}, f"{TASK_GANG}.minGroupCount"),
    "a gang of groups": ({f"{POLICY}.gang.minGroupCount": 1}, None),
    "too many groups": ({f"{POLICY}.gang.minGroupCount": 2}, f"{POLICY}.gang.minGroupCount"),
    "two counts": ({f"{POLICY}.gang": {"minCount": 1, "minGroupCount": 1}}, f"{POLICY}.gang"),
}

_SHORT_FORM = {
    "the short form": ({}, None),
    "no GPU and no pod": ({"spec.gpus": 0, "spec.replicas": 0}, None),
    "no spec": ({"spec": None}, "spec"),
    "no image": ({"spec.image": None}, "spec.image"),
    "no gpus": ({"spec.gpus": None}, "spec.gpus"),
    "gpus as text": ({"spec.gpus": "1"}, "spec.gpus"),
    "half a GPU": ({"spec.gpus": 0.5}, "spec.gpus"),
    "an unknown field": ({"spec.replica": 2}, "spec.replica"),
    "Ignore": ({"spec.policies": [on("PodFailed", "Ignore")]}, None),
    "a peer timeout of a second": ({"spec.recovery.peerTimeout": "1000ms"}, None),
    "a shorter peer timeout": ({"spec.recovery.peerTimeout": "0"}, "spec.recovery.peerTimeout"),
    "a lone pod has the job's name": ({NAME: "a" * 63}, None),
    "several pods do not": ({NAME: "a" * 55, "spec.replicas": 2}, NAME),
    "a gang past the total": ({f"{POLICY}.gang.minCount": 2}, f"{POLICY}.gang.minCount"),
    "no policy": ({POLICY: {}}, POLICY),
    "two policies": ({POLICY: {"basic": {}, "gang": {}}}, POLICY),
    "no disruption mode": (
        {"spec.scheduling.disruptionMode": {}},
        "spec.scheduling.disruptionMode",
    ),
    "all under gang": ({f"{POLICY}.gang": {}, "spec.scheduling.disruptionMode.all": {}}, None),
    "all under basic": (
        {f"{POLICY}.basic": {}, "spec.scheduling.disruptionMode.all": {}},
        "spec.scheduling.disruptionMode",
    ),
    "a device claim with no source": (
        {"spec.scheduling.resourceClaims": [{"name": "link"}]},
        "spec.scheduling.resourceClaims[0]",
    ),
}

CASES = {
    **{name: (task_job(changes), at) for name, (changes, at) in (SHARED | _WITH_TASKS).items()},
    **{name: (short_job(changes), at) for name, (changes, at) in _SHORT_FORM.items()},
}
