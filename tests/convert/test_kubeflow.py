"""A PyTorchJob, TFJob, JAXJob or MPIJob means what it meant to its operator."""

import json
from base64 import b64decode

import pytest

from tests.convert.support import POD, Converted, refused

TORCH, TF, MPI = (f"spec.{name}ReplicaSpecs" for name in ("pytorch", "tf", "mpi"))
WORKER = f"{MPI}.Worker.template.spec.containers[0]"


def test_a_pytorch_job_is_written_as_a_person_would():
    roles = {"Master": {"template": POD}, "Worker": {"replicas": 3, "template": POD}}
    roles = {role: spec | {"restartPolicy": "Never"} for role, spec in roles.items()}
    job = Converted("pytorchjob", {"spec": {"pytorchReplicaSpecs": roles}})
    ends = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    assert job.spec == {
        "plugins": {"pytorch": [], "kubeflow": []},
        "tasks": [
            {"name": "master", "policies": ends, "template": POD},
            {"name": "worker", "replicas": 3, "template": POD},
        ],
    }
    assert job.warned == []
    assert job.env("worker")["PET_NPROC_PER_NODE"] == "auto"


def test_workers_follow_the_master_and_the_world_counts_processes():
    port = [{"name": "pytorchjob-port", "containerPort": 777}]
    changes = {"spec.nprocPerNode": "4", f"{TORCH}.Master.template.spec.containers[0].ports": port}
    job = Converted("pytorchjob", changes)
    expected = {"RANK": "1", "WORLD_SIZE": "8", "PET_NPROC_PER_NODE": "4", "MASTER_PORT": "777"}
    assert expected.items() <= job.env("worker").items()
    assert job.pod("worker").labels["training.kubeflow.org/replica-type"] == "worker"
    assert job.objects("NetworkPolicy") == {}


def test_restarts_in_place_end_at_the_backoff_limit_or_never():
    job = Converted("pytorchjob")
    assert job.pod("worker").spec["restartPolicy"] == "OnFailure"
    assert (job.tasks["worker"]["maxRetry"], job.spec["maxRetry"]) == (2, 0)
    assert job.policies("worker") == {"TaskFailed": "RestartJob"}
    endless = Converted("pytorchjob", {"spec.runPolicy": None})
    assert endless.policies("worker") == {"TaskFailed": "Ignore"}


def test_exit_code_retries_signals_and_nothing_else():
    job = Converted("pytorchjob", {f"{TORCH}.Worker.restartPolicy": "ExitCode"})
    assert {137: "RestartPod", "PodFailed": "TerminateJob"}.items() <= job.policies(
        "worker"
    ).items()
    assert job.policies("master")["TaskFailed"] == "TerminateJob"
    assert (job.spec["maxRetry"], job.warned) == (2, [f"{TORCH}.Worker.restartPolicy"])


def test_the_run_policy_carries_over():
    scheduling = {
        "queue": "q",
        "priorityClass": "high",
        "minAvailable": 1,
        "minResources": {"cpu": 1},
    }
    same = {"activeDeadlineSeconds": 9, "ttlSecondsAfterFinished": 0, "suspend": True}
    policy = same | {"schedulingPolicy": scheduling, "cleanPodPolicy": "All"}
    job = Converted("jaxjob", {"spec.runPolicy": policy})
    assert (same | {"queue": "q", "priorityClassName": "high"}).items() <= job.spec.items()
    assert job.spec["scheduling"] == {"schedulingPolicy": {"gang": {"minCount": 1}}}
    assert "minAvailable" not in job.spec, "the gang's minimum must not become the success rule"
    assert job.warned == [
        "spec.runPolicy.cleanPodPolicy",
        "spec.runPolicy.schedulingPolicy.minResources",
    ]


ELASTIC_WORKER = "spec.pytorchReplicaSpecs.Worker"


@pytest.mark.parametrize(
    ("restart_policy", "backoff_limit", "retries"),
    [("Never", 5, 3), ("OnFailure", 5, 8), ("OnFailure", None, 2**31 - 1), ("ExitCode", 5, 8)],
)
def test_an_elastic_job_becomes_an_elastic_gang(restart_policy, backoff_limit, retries):
    changes = {
        "spec.elasticPolicy": {"minReplicas": 1, "maxReplicas": 2, "maxRestarts": 3},
        "spec.runPolicy": {"backoffLimit": backoff_limit, "schedulingPolicy": {"minAvailable": 1}},
        f"{ELASTIC_WORKER}.restartPolicy": restart_policy,
    }
    job = Converted("pytorchjob-elastic", changes)
    assert job.spec["recovery"] == {"mode": "InPlace", "minReplicas": 1}
    assert (job.spec["maxRetry"], job.policies("worker")) == (retries, {})
    assert {"RANK": "1", "PET_NNODES": "2"}.items() <= job.env("worker", 1).items()
    assert job.warned == [f"{ELASTIC_WORKER}.restartPolicy"] * (restart_policy == "ExitCode")


def test_an_elastic_job_that_cannot_restart_in_place_keeps_torchruns_rendezvous():
    elastic = {"minReplicas": 1, "maxReplicas": 3, "maxRestarts": 0, "metrics": [{"type": "Pods"}]}
    elastic["rdzvConf"] = [{"key": "a", "value": "1"}, {"key": "b", "value": "2"}]
    by_entrypoint = {"spec": {"containers": [{"name": "pytorch", "image": "example/torch:1"}]}}
    changes = {"spec.elasticPolicy": elastic, f"{ELASTIC_WORKER}.template": by_entrypoint}
    job = Converted("pytorchjob-elastic", changes)
    env = job.env("worker", 1)
    expected = {"PET_NNODES": "1:3", "PET_MAX_RESTARTS": "0", "PET_RDZV_CONF": "a=1,b=2"}
    assert expected.items() <= env.items()
    assert "RANK" not in env
    assert job.spec["minSuccess"] == 1
    assert job.policies("worker") == {"PodFailed": "RestartJob", "PodEvicted": "RestartPod"}
    assert job.warned == ["spec.elasticPolicy.metrics"]


@pytest.mark.parametrize(
    ("roles", "decides"),
    [(["Chief", "PS", "Worker"], ["chief"]), (["ps", "WORKER"], ["worker"]), (["Worker"], [])],
)
def test_the_chief_ends_a_tf_job_or_else_the_workers_of_a_parameter_server(roles, decides):
    job = Converted("tfjob", {TF: {role: {"template": POD} for role in roles}})
    assert [name for name in job.tasks if "TaskCompleted" in job.policies(name)] == decides


def test_a_tf_master_is_the_chief():
    job = Converted("tfjob", {f"{TF}.Chief": None, f"{TF}.Master": {"template": POD}})
    assert json.loads(job.env("master")["TF_CONFIG"])["task"] == {"type": "chief", "index": 0}
    assert job.warned == [f"{TF}.Master"]


def test_a_worker_with_no_command_runs_sshd_on_its_images_port():
    job = Converted("mpijob", {f"{WORKER}.command": None})
    assert job.pod("worker").containers[0]["command"] == ["/usr/sbin/sshd", "-De"]
    assert b"Port" not in b64decode(job.objects("Secret")["mpi-ssh"]["data"]["config"])
    assert job.tasks["launcher"]["maxRetry"] == 6
    assert "dependsOn" not in job.tasks["launcher"]


@pytest.mark.parametrize(
    ("library", "line", "variable"),
    [
        ("OpenMPI", "{} slots=2", "OMPI_MCA_orte_default_hostfile"),
        ("Intel", "{}:2", "I_MPI_HYDRA_HOST_FILE"),
        ("MPICH", "{}:2", "HYDRA_HOST_FILE"),
    ],
)
def test_the_launcher_finds_its_librarys_hostfile(library, line, variable):
    job = Converted("mpijob", {"spec.mpiImplementation": library, "spec.runLauncherAsWorker": True})
    hosts = ["mpi-launcher-0.mpi", "mpi-worker-0.mpi", "mpi-worker-1.mpi"]
    files = job.objects("ConfigMap")["mpi-config"]["data"]
    assert files["hostfile"].splitlines() == list(map(line.format, hosts))
    assert files["discover_hosts.sh"].splitlines()[1:] == [f"echo {host}" for host in hosts]
    assert job.env("launcher")[variable] == "/etc/mpi/hostfile"


def test_a_launcher_that_never_restarts_is_replaced_and_may_wait():
    changes = {f"{MPI}.Launcher.restartPolicy": "Never"}
    job = Converted("mpijob", changes | {"spec.launcherCreationPolicy": "WaitForWorkersReady"})
    assert (job.policies("launcher")["PodFailed"], job.spec["maxRetry"]) == ("RestartPod", 6)
    assert job.tasks["launcher"]["dependsOn"] == {"name": ["worker"]}


def test_v1_workers_serve_ssh_in_place_of_sleeping():
    job = Converted("mpijob-v1", {f"{WORKER}.command": ["sleep"], f"{WORKER}.args": ["365d"]})
    container = job.pod("worker").containers[0]
    assert (container["command"], container.get("args")) == (["/usr/sbin/sshd", "-De"], None)
    assert job.warned == [MPI]


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("pytorchjob", f"{TORCH}.Master.replicas", 2),
        ("pytorchjob", f"{TORCH}.Wroker", {"template": POD}),
        ("pytorchjob", "spec.nprocPerNode", "many"),
        ("pytorchjob", "spec.runPolicy.backofLimit", 1),
        ("pytorchjob", f"{TORCH}.Worker.template.spec.containers[0].image", None),
        ("pytorchjob-elastic", "spec.elasticPolicy.maxReplicas", 1),
        ("tfjob", f"{TF}.Master", {"template": POD}),
        ("jaxjob", "spec.runPolicy.schedulingPolicy.queue", "No Queue"),
        ("jaxjob", "spec.jaxReplicaSpecs", {}),
        ("mpijob", f"{MPI}.Launcher", None),
        ("mpijob", "spec.mainContainer", "worker"),
        ("mpijob", "spec.sshAuthMountPath", "relative"),
    ],
)
def test_a_mistake_is_reported_at_its_own_field(name, field, value):
    assert refused(name, {field: value}) == [field]


def test_a_tfjob_that_would_have_ended_with_worker_0_is_told_that_it_will_not():
    worker = next(iter(Converted("tfjob").original["spec"]["tfReplicaSpecs"].values()))
    changes = {"spec.tfReplicaSpecs": {"Worker": worker | {"replicas": 2}}}
    assert Converted("tfjob", changes).warned == ["spec.tfReplicaSpecs.Worker.replicas"]
    assert Converted("tfjob", changes | {"spec.successPolicy": "AllWorkers"}).warned == []
