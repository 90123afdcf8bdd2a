"""Each real framework reaches a correct collective result on the local cluster."""

import pytest

from tests.frameworks.install_mpi import SERIES, environment

pytestmark = pytest.mark.frameworks

ODD_VALUE = 'it\'s "a" $b; `c`\nd'


def workers(job, *indexes):
    return [f"{job}-worker-{index}" for index in indexes]


def test_a_bare_torchrun_starts_two_processes_a_pod(example):
    assert example("torchrun").run() == workers("torchrun", 0, 0, 1, 1)


def test_plain_python_is_one_pytorch_rank_a_pod(example):
    job = example("torchrun")
    job.spec["command"][0] = "python"
    assert job.run() == workers("torchrun", 0, 1)


def test_multi_worker_mirrored_strategy(example):
    assert example("tensorflow").run() == workers("tensorflow", 0, 1)


def test_jax(example):
    assert example("jax").run() == workers("jax", 0, 1)


def test_ray(example):
    job = example("ray")
    job.spec["tasks"][1]["template"]["spec"]["containers"][0]["command"] = ["sleep", "600"]
    assert job.run() == ["ray-head-0", *workers("ray", 0, 1)]


@pytest.mark.parametrize("series", SERIES)
def test_a_bare_mpirun_fills_the_workers_slots_with_their_variables(example, series):
    job = example("mpi")
    worker = job.spec["tasks"][1]["template"]["spec"]["containers"][0]
    worker["env"] = [{"name": "MINE", "value": ODD_VALUE}]
    with (job.folder / "allreduce.py").open("a") as script:
        script.write(f"import os; assert os.environ['MINE'] == {ODD_VALUE!r}\n")
    assert job.run(**environment(series)) == workers("mpi", 0, 0, 1, 1)


@pytest.mark.parametrize("series", SERIES)
def test_mpirun_with_volcanos_host_flag_reaches_sshd_on_another_port(example, series):
    job = example("mpi")
    job.spec["plugins"]["mpi"] = ["--port=2222"]
    master, worker = (task["template"]["spec"]["containers"][0] for task in job.spec["tasks"])
    master["command"][1:1] = ["--host", "$(MPI_HOST)", "-np", "2"]
    worker["command"] += ["-p", "2222"]
    assert job.run(**environment(series)) == workers("mpi", 0, 1)


@pytest.mark.parametrize("series", SERIES)
def test_the_default_hostfile_does_not_limit_a_scripts_own_hosts(example, series):
    job = example("mpi")
    master = job.spec["tasks"][0]["template"]["spec"]["containers"][0]
    master["command"][1:1] = ["--host", "$(VC_MASTER_HOSTS),$(VC_WORKER_HOSTS)", "-np", "3"]
    assert job.run(**environment(series)) == ["mpi-master-0", *workers("mpi", 0, 1)]
