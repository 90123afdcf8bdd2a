"""A batch Job, a JobSet or a TrainJob means what it meant to its controller."""

import pytest

from tests.convert.support import POD, Converted, refused

PREPARE, WORKERS = "spec.replicatedJobs[0]", "spec.replicatedJobs[1]"
RUNTIME = "ClusterTrainingRuntime/torch"
MEMBERS = "spec.template.spec.replicatedJobs"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def exits(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


def member(name, container=None, step=None, **job):
    pod = {"spec": {"containers": [{"name": container or name, "image": "trainer"}]}}
    labels = {STEP: step} if step else {}
    return {
        "name": name,
        "template": {"metadata": {"labels": labels}, "spec": {"template": pod, **job}},
    }


def test_a_plain_job_replaces_its_pod_six_times():
    job = Converted("job", {"spec": {"template": POD}})
    policies = [{"event": "PodFailed", "action": "RestartPod"}]
    task = {"name": "worker", "policies": policies, "template": POD}
    assert job.spec == {"plugins": {"batch": []}, "maxRetry": 6, "tasks": [task]}
    assert "JOB_COMPLETION_INDEX" not in job.env("worker")


def test_an_indexed_jobs_pods_know_their_index():
    job = Converted("job")
    pod = job.pod("worker", 1)
    assert (pod.spec["hostname"], pod.labels["job-name"]) == ("indexed-1", "indexed")
    assert pod.annotations["batch.kubernetes.io/job-completion-index"] == "1"
    assert job.env("worker", 1)["JOB_COMPLETION_INDEX"] == "1"
    assert job.spec["scheduling"] == {"schedulingPolicy": {"basic": {}}}


def test_kueue_admits_a_job_whole():
    job = Converted("job", {"metadata.labels": {"kueue.x-k8s.io/queue-name": "q"}})
    assert "scheduling" not in job.spec
    assert job.policies("worker") == {"PodEvicted": "RestartPod"}


def test_a_work_queue_needs_one_success_and_a_success_policy_its_count():
    assert Converted("job", {"spec.completions": None}).tasks["worker"]["minAvailable"] == 1
    job = Converted("job", {"spec.successPolicy.rules": [{"succeededCount": 1}]})
    assert (job.spec["minSuccess"], job.policies("worker")) == (1, {"PodFailed": "RestartJob"})


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([exits("FailJob", "In", 42)], {42: "TerminateJob", "PodFailed": "RestartPod"}),
        ([exits("FailJob", "NotIn", 7)], {7: "RestartPod", "PodFailed": "TerminateJob"}),
        ([exits("Count", "In", 1), exits("FailJob", "In", 1)], {"PodFailed": "RestartPod"}),
        (
            [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}],
            {"PodFailed": "RestartPod", "PodEvicted": "TerminateJob"},
        ),
    ],
)
def test_the_first_matching_failure_rule_wins(rules, expected):
    job = Converted("job", {"spec.backoffLimit": 2, "spec.podFailurePolicy.rules": rules})
    assert (job.policies("worker"), job.warned) == (expected, [])


def test_a_stored_job_loses_what_the_server_added():
    labels = {
        "batch.kubernetes.io/controller-uid": "1",
        "controller-uid": "1",
        "job-name": "indexed",
    }
    stored = {
        "metadata.uid": "1",
        "spec.selector.matchLabels": labels,
        "spec.template.metadata": {"labels": labels, "creationTimestamp": None},
        "spec.podReplacementPolicy": "TerminatingOrFailed",
        "spec.manualSelector": False,
        "spec.suspend": False,
        "status.active": 2,
    }
    job = Converted("job", stored)
    assert (job.document, job.warned) == (Converted("job").document, [])


def test_a_jobsets_pods_keep_their_host_names_and_labels():
    sizes = {f"{WORKERS}.template.spec.{field}": 3 for field in ("parallelism", "completions")}
    job = Converted("jobset", sizes | {"spec.coordinator": {"replicatedJob": "prepare"}})
    pod = job.pod("workers", 5)
    assert (pod.spec["hostname"], pod.spec["subdomain"]) == ("set-workers-1-2", "peers")
    assert job.pod("prepare-0").spec["hostname"] == "set-prepare-0-0"
    assert job.env("workers", 5)["JOB_COMPLETION_INDEX"] == "2"
    facts = {
        "job-global-index": "2",
        "global-replicas": "3",
        "coordinator": "set-prepare-0-0.peers",
    }
    assert {key: pod.annotations[f"jobset.sigs.k8s.io/{key}"] for key in facts} == facts
    assert job.objects("Service")["peers"]["spec"]["publishNotReadyAddresses"]
    assert job.tasks["workers"]["dependsOn"] == {"name": ["prepare-0"], "condition": "Succeeded"}


@pytest.mark.parametrize(
    ("rules", "prepare", "workers"),
    [
        ([], "RestartJob", None),
        ([{"action": "FailJobSet", "targetReplicatedJobs": ["prepare"]}], "TerminateJob", None),
        (
            [{"action": "FailJobSet", "onJobFailureReasons": ["DeadlineExceeded"]}],
            "RestartJob",
            None,
        ),
        ([{"action": "RestartJob"}], "RestartTask", "RestartPartition"),
    ],
)
def test_a_failed_job_restarts_what_its_rule_says(rules, prepare, workers):
    job = Converted("jobset", {"spec.failurePolicy": {"maxRestarts": 4, "rules": rules}})
    assert (job.spec["maxRetry"], job.tasks["prepare-0"]["maxRetry"]) == (4, 6)
    assert job.policies("prepare-0")["TaskFailed"] == prepare
    assert job.policies("workers").get("PodFailed") == workers


def test_a_jobset_starts_in_order_and_ends_with_its_target():
    changes = {
        f"{WORKERS}.dependsOn": None,
        "spec.startupPolicy.startupPolicyOrder": "InOrder",
        "spec.successPolicy": {"operator": "All", "targetReplicatedJobs": ["workers"]},
    }
    job = Converted("jobset", changes)
    assert job.tasks["workers"]["dependsOn"] == {"name": ["prepare-0"]}
    assert job.policies("workers") == {"TaskCompleted": "CompleteJob"}


@pytest.mark.parametrize(
    ("trainer", "processes"),
    [
        ({}, "1"),
        ({"numProcPerNode": 3}, "3"),
        ({"resourcesPerNode": {"requests": {"cpu": "1500m"}}}, "2"),
        ({"resourcesPerNode": {"limits": {"cpu": 9, "nvidia.com/gpu": 4}}}, "4"),
    ],
)
def test_a_train_job_sizes_its_runtime(trainer, processes):
    env = Converted("trainjob", {"spec.trainer": {"numNodes": 3, **trainer}}).env("node-0", 2)
    expected = {"PET_NNODES": "3", "PET_NODE_RANK": "2", "PET_MASTER_ADDR": "train-node-0-0.train"}
    assert (expected | {"PET_NPROC_PER_NODE": processes}).items() <= env.items()


PATCH = {
    "nodeSelector": {"a": "b"},
    "containers": [{"name": "node", "env": [{"name": "A", "value": "1"}]}],
}
TARGETS = {"targetJobs": [{"name": "node"}]}
PATCHED = {
    "replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": PATCH}}}}]
}


@pytest.mark.parametrize(
    "changes",
    [
        {"spec.podSpecOverrides": [TARGETS | PATCH]},
        {"spec.podTemplateOverrides": [TARGETS | {"spec": PATCH}]},
        {
            "spec.runtimePatches": [
                {"manager": "me", "trainingRuntimeSpec": {"template": {"spec": PATCHED}}}
            ]
        },
    ],
)
def test_each_releases_patches_apply(changes):
    job = Converted("trainjob", changes)
    pod = job.pod("node-0")
    assert (pod.spec["nodeSelector"], pod.containers[0]["image"]) == ({"a": "b"}, "example/torch:1")
    assert job.env("node-0")["A"] == "1"


def test_an_initializer_gets_its_address_and_secret():
    name = "dataset-initializer"
    runtime = {MEMBERS: [member(name, step=name), member("node", step="trainer")]}
    dataset = {"storageUri": "s3://data", "secretRef": {"name": "keys"}}
    job = Converted("trainjob", {"spec.initializer.dataset": dataset}, runtime)
    assert job.env(f"{name}-0")["STORAGE_URI"] == "s3://data"
    assert job.pod(f"{name}-0").containers[0]["envFrom"] == [{"secretRef": {"name": "keys"}}]


def test_an_mpi_runtimes_launcher_counts_as_a_node():
    runtime = {
        "spec.mlPolicy": {"mpi": {"runLauncherAsNode": True}},
        MEMBERS: [member("node"), member("launcher", "node", "trainer")],
    }
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 2}}}
    job = Converted("trainjob", {"spec.trainer": trainer}, runtime)
    hosts = [f"train-{pod}.train slots=2" for pod in ("launcher-0-0", "node-0-0", "node-0-1")]
    assert job.objects("ConfigMap")["train-config"]["data"]["hostfile"].splitlines() == hosts
    assert job.pod("node-0").containers[0]["resources"] == trainer["resourcesPerNode"]


@pytest.mark.parametrize(
    ("framework", "variable", "value"),
    [
        ("jax", "JAX_COORDINATOR_ADDRESS", "train-node-0-0.train:29500"),
        ("xgboost", "DMLC_NUM_WORKER", "2"),
    ],
)
def test_other_runtimes_get_their_variables(framework, variable, value):
    job = Converted("trainjob", runtime={"spec.mlPolicy": {framework: {}}})
    assert job.env("node-0")[variable] == value


def test_a_mistake_in_a_runtime_names_it():
    field = f"{MEMBERS}[0].template.spec.template.spec.containers[0].image"
    assert refused("trainjob", runtime={field: None}) == [f"{RUNTIME}.{field}"]


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("job", "spec.completions", 10),
        ("job", "spec.successPolicy.rules[0].succeededIndexes", "0"),
        ("jobset", f"{WORKERS}.dependsOn[0].name", "prepar"),
        ("jobset", f"{WORKERS}.name", "Workers"),
        ("jobset", "spec.volumeClaimPolicies", [{"templates": []}]),
        ("trainjob", "spec.trainer.command", ["tune", "run"]),
        ("trainjob", "spec.trainer.image", " padded"),
        ("trainjob", "spec.initializer.model", {"storageUri": "s3://model"}),
    ],
)
def test_what_would_be_wrong_is_refused_at_its_field(name, field, value):
    assert refused(name, {field: value}) == [field]


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("job", "spec.backoffLimitPerIndex", 1),
        ("job", "spec.managedBy", "example.com/other"),
        ("job", "spec.podReplacementPolicy", "TerminatingOrFailed"),
        ("jobset", f"{PREPARE}.template.spec.activeDeadlineSeconds", 5),
        ("jobset", f"{PREPARE}.template.metadata.labels.team", "a"),
        ("jobset", "spec.failurePolicy.restartStrategy", "InPlaceRestart"),
        ("trainjob", "spec.managedBy", "kueue.x-k8s.io/multikueue"),
    ],
)
def test_what_cannot_be_carried_is_warned_of_at_its_field(name, field, value):
    unlimited = {"spec.backoffLimit": None} if name == "job" else {}
    assert Converted(name, unlimited | {field: value}).warned == [field]
