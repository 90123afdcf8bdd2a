"""What holds for a pod under any plugin, or none."""

import subprocess
import sys

import pytest

from gpujob.manifests.pods import field_in_job
from tests.plugins.jobs import Rendered, expand, gpus, task, variables, warnings

SHM = {"name": "gpujob-shm", "mountPath": "/dev/shm"}
CLAIM = {"resources": {"claims": [{"name": "gpu"}]}}


def values(container, name):
    return [entry["value"] for entry in container["env"] if entry["name"] == name]


@pytest.mark.parametrize(
    ("plugin", "container", "has_it"),
    [
        *((name, {}, True) for name in ("pytorch", "tensorflow", "mpi", "ray", "jax")),
        ("env", gpus(1), True),
        ("env", gpus(1, "amd.com/gpu"), True),
        ("env", CLAIM, True),
        ("svc", {}, False),
    ],
)
def test_pods_with_gpus_or_a_framework_get_shared_memory(plugin, container, has_it):
    job = Rendered({plugin: []}, task("master"), task("head"), task("worker", 2, container))
    assert job.container("worker").get("volumeMounts", []).count(SHM) == has_it


@pytest.mark.parametrize(
    ("container", "annotations", "visible"),
    [
        ({}, {}, ["void"]),
        (gpus(0), {}, ["void"]),
        ({"resources": {"limits": {"cpu": 1}}}, {}, ["void"]),
        (gpus(1), {}, []),
        (gpus(1, "nvidia.com/mig-1g.5gb"), {}, []),
        (gpus(1, "volcano.sh/vgpu-number"), {}, []),
        (CLAIM, {}, []),
        ({}, {"gpu-fraction": "0.5"}, []),
        (variables(NVIDIA_VISIBLE_DEVICES="all"), {}, ["all"]),
    ],
)
def test_a_container_that_asks_for_no_gpu_sees_none(container, annotations, visible):
    worker = task("worker", 1, container)
    worker["template"]["metadata"] = {"annotations": annotations}
    assert values(Rendered({}, worker).container("worker"), "NVIDIA_VISIBLE_DEVICES") == visible


def test_progress_bars_end_their_lines_where_silence_is_watched():
    watched, other = (Rendered({}, replicas=1, **spec) for spec in ({"stallTimeout": "10m"}, {}))
    assert (watched.env("worker"), other.env("worker")) == ({"TQDM_POSITION": "1"}, {})


def test_an_init_container_does_not_see_the_gpus_of_its_pod():
    worker = task("worker", 1, gpus(8), initContainers=[{"name": "setup", "image": "i"}])
    (setup,) = Rendered({}, worker).pod("worker").init_containers
    assert values(setup, "NVIDIA_VISIBLE_DEVICES") == ["void"]


@pytest.mark.parametrize(
    ("container", "from_secret", "unbuffered"),
    [
        ({}, {}, True),
        (variables(PYTHONUNBUFFERED=""), {}, False),
        ({"envFrom": [{"secretRef": {"name": "mine"}}]}, {}, True),
        ({"envFrom": [{"secretRef": {"name": "mine"}}]}, {"PYTHONUNBUFFERED": "0"}, False),
    ],
)
def test_python_is_unbuffered_unless_the_user_says_otherwise(container, from_secret, unbuffered):
    made = Rendered({}, task("worker", 1, container)).container("worker")
    (value,) = values(made, "PYTHONUNBUFFERED")
    command = [sys.executable, "-Sc", "import sys; print(sys.stdout.write_through)"]
    env = {"PYTHONUNBUFFERED": expand(value, from_secret)}
    assert subprocess.check_output(command, env=env, text=True) == f"{unbuffered}\n"


@pytest.mark.parametrize(
    ("plugin", "name", "value"),
    [
        ("pytorch", "RANK", "1"),
        ("pytorch", "NODE_RANK", "1"),
        ("jax", "JAX_PROCESS_ID", "1"),
        ("tensorflow", "TF_CONFIG", '"index":1'),
    ],
)
def test_init_containers_know_their_rank_or_keep_their_own(plugin, name, value):
    init = [{"name": "a", "image": "i"}, {"name": "b", "image": "i", **variables(**{name: "mine"})}]
    job = Rendered({plugin: []}, task("worker", 2, initContainers=init))
    told, own = (job.env_of(container)[name] for container in job.pod("worker", 1).init_containers)
    assert (value in told, own) == (True, "mine")
    assert job.manifests.warnings == []


@pytest.mark.parametrize(
    ("plugin", "name"),
    [
        ("env", "VC_TASK_INDEX"),
        ("svc", "VC_WORKER_NUM"),
        ("pytorch", "RANK"),
        ("pytorch", "MASTER_ADDR"),
        ("tensorflow", "TF_CONFIG"),
        ("jax", "JAX_PROCESS_ID"),
        ("mpi", "MPI_HOST"),
    ],
)
def test_no_variable_is_replaced_in_silence(plugin, name):
    master = task("master", 2, variables(**{name: "0", "OTHER": "0"}))
    (warning,) = warnings({plugin: []}, master, task("worker", 2))
    assert f"replaces your {name} in task master" in warning


@pytest.mark.parametrize("plugins", [{}, {"pytorch": [], "env": []}])
def test_a_refused_variable_is_found_where_the_user_wrote_it(plugins):
    job = Rendered(plugins, task("worker", 2, variables(RANK="7", MINE="x")))
    names = [entry["name"] for entry in job.container("worker")["env"]]
    for name, place in ("MINE", "env[1]"), ("GPUJOB_NAME", "env"), ("PYTHONUNBUFFERED", "env"):
        field = f"spec.containers[0].env[{names.index(name)}].value"
        assert field_in_job(job.manifests.job, "worker", field) == (
            f"spec.tasks[0].template.spec.containers[0].{place}.value"
        )
