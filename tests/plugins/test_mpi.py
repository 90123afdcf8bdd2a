from base64 import b64decode

import pytest

from tests.plugins.jobs import Rendered, gpus, mistakes, starting_with, task, variables, warnings

INIT = [{"name": "setup", "image": "example/image"}]
LONG_NAME = "n" * 40


def hostfile(job, name="demo"):
    return job.object("ConfigMap", f"{name}-mpi")["data"]["hostfile"]


def test_all_of_the_masters_containers_find_the_workers():
    job = Rendered({"mpi": []}, task("master", initContainers=INIT), task("worker", 2))
    pod = job.pod("master")
    assert {"name": "demo-mpi", "configMap": {"name": "demo-mpi"}} in pod.spec["volumes"]
    copier, *own = pod.all_containers
    assert (len(own), "ports" in copier) == (2, False)
    for container in own:
        env = job.env_of(container)
        assert env["MPI_HOST"] == "demo-worker-0.demo,demo-worker-1.demo"
        assert env["OMPI_MCA_orte_default_hostfile"] == "/etc/mpi/hostfile"
        assert env["PRTE_MCA_prte_default_hostfile"] == "/etc/mpi/hostfile"
        assert {"name": "demo-mpi", "mountPath": "/etc/mpi"} in container["volumeMounts"]
        assert container["ports"] == [{"name": "mpijob-port", "containerPort": 22}]


def test_workers_get_only_the_port():
    job = Rendered({"mpi": []})
    assert job.container("worker")["ports"] == [{"name": "mpijob-port", "containerPort": 22}]
    assert starting_with(("MPI_", "OMPI_"), job.env("worker")) == {}


@pytest.mark.parametrize(
    ("arguments", "container", "slots"),
    [([], {}, 1), ([], gpus(8), 8), (["--slots=3"], gpus(8), 3), ([], gpus(4, "amd.com/gpu"), 4)],
)
def test_a_worker_has_a_slot_for_each_gpu(arguments, container, slots):
    job = Rendered({"mpi": arguments}, task("master"), task("worker", 2, container))
    assert hostfile(job) == f"demo-worker-0.demo slots={slots}\ndemo-worker-1.demo slots={slots}\n"


def test_the_users_open_mpi_settings_win():
    master = task("master", 1, variables(OMPI_MCA_orte_default_hostfile="/mine"))
    env = Rendered({"mpi": []}, master, task("worker")).env("master")
    assert env["OMPI_MCA_orte_default_hostfile"] == "/mine"


def test_variables_that_a_bare_sshd_would_lose_are_reported():
    sshd = {"command": ["sh", "-c", "mkdir -p /run/sshd; /usr/sbin/sshd -D"]}
    worker = task("worker", 2, sshd | variables(NCCL_DEBUG="INFO"))
    (warning,) = warnings({"mpi": []}, task("master"), worker)
    assert "`mpirun -x NCCL_DEBUG`" in warning
    master = task("master", 1, {"command": ["mpirun", "-x", "NCCL_DEBUG", "train"]})
    assert warnings({"mpi": []}, master, worker) == []


@pytest.mark.parametrize(("port", "count"), [(22, 1), (2222, 0)])
def test_the_nodes_own_ssh_port_draws_a_warning(port, count):
    found = warnings({"mpi": [f"--port={port}"]}, task("master"), task("worker", hostNetwork=True))
    assert ["the node's own sshd" in warning for warning in found] == [True] * count


def test_without_a_worker_task_the_master_is_left_alone():
    job = Rendered({"mpi": []}, task("master"))
    assert starting_with(("MPI_", "OMPI_"), job.env("master")) == {}
    assert job.kinds() == ["Service", "ConfigMap", "NetworkPolicy", "Secret"]


def test_a_master_born_with_no_workers_has_the_hostfile_that_will_list_them():
    empty, full = (Rendered({"mpi": []}, task("master"), task("worker", n)) for n in (0, 1))
    assert empty.pod("master").spec["volumes"] == full.pod("master").spec["volumes"]
    assert (hostfile(empty), hostfile(full)) == ("", "demo-worker-0.demo slots=1\n")


@pytest.mark.parametrize(("ssh", "port"), [([], 2222), (["--ssh-port=2200"], 2200)])
def test_the_port_reaches_ssh(ssh, port):
    job = Rendered({"mpi": ["--port=2222"], "ssh": ssh})
    config = b64decode(job.object("Secret", "demo-ssh")["data"]["config"]).decode()
    assert {line for line in config.splitlines() if "Port" in line} == {f"  Port {port}"}


def test_a_job_without_its_master_is_refused():
    assert mistakes({"mpi": []}, task("mpimaster"), task("worker")) == [
        "spec.plugins.mpi: mpirun needs a task named master, or one named with --master; "
        "did you mean mpimaster?"
    ]


def test_an_oversized_variable_is_left_out_and_the_hostfile_has_every_worker():
    job = Rendered({"mpi": []}, task("master"), task("worker", 1500), name=LONG_NAME)
    assert "MPI_HOST" not in job.env("master")
    assert len(hostfile(job, LONG_NAME).splitlines()) == 1500


def test_a_hostfile_past_a_config_maps_limit_is_refused():
    plugins = {"mpi": [], "svc": ["--host-lists=never"]}
    (mistake,) = mistakes(plugins, task("master"), task("worker", 50_000))
    assert "the hostfile of 50000 workers passes a ConfigMap's limit of 1 MiB" in mistake
