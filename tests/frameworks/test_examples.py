"""Each real framework reaches a correct collective result on the local cluster.

tests/kubelet/test_collectives.py runs the torchrun example as it is.
"""

import pytest

from tests.frameworks.install_mpi import SERIES, environment

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]

ODD_VALUE = 'it\'s "a" $b; `c`\nd'
# By default, Ray gives up on a process that an overloaded machine holds back for half a minute.
PATIENT_RAY = {
    "RAY_agent_register_timeout_ms": "400000",
    "RAY_health_check_failure_threshold": "100",
    "RAY_raylet_start_wait_time_s": "400",
    "RAY_worker_register_timeout_seconds": "400",
}


def workers(job, *indexes):
    return [f"{job}-worker-{index}" for index in indexes]


def test_plain_python_is_one_pytorch_rank_a_pod(example):
    job = example("torchrun")
    job.spec["command"][0] = "python"
    assert job.run() == workers("torchrun", 0, 1)


def test_every_tensorflow_worker_gets_the_sum(example):
    assert example("tensorflow").run() == workers("tensorflow", 0, 1)


def test_every_jax_process_gets_the_sum(example):
    assert example("jax").run() == workers("jax", 0, 1)


def test_the_ray_head_and_its_workers_get_the_sum(example):
    job = example("ray")
    job.containers[1]["command"] = ["sleep", "600"]
    job.spec["maxRetry"] = 10  # For the driver, whose wait for its server cannot be changed.
    # Ray asks cloud metadata servers where it is, even with its usage statistics off.
    assert job.run_offline(**PATIENT_RAY) == ["ray-head-0", *workers("ray", 0, 1)]


@pytest.mark.parametrize("series", SERIES)
def test_a_bare_mpirun_fills_the_workers_slots_with_their_variables(example, series):
    job = example("mpi")
    job.containers[1]["env"] = [{"name": "MINE", "value": ODD_VALUE}]
    with (job.folder / "allreduce.py").open("a") as script:
        script.write(f"import os; assert os.environ['MINE'] == {ODD_VALUE!r}\n")
    assert job.run(**environment(series)) == workers("mpi", 0, 0, 1, 1)


@pytest.mark.parametrize("series", SERIES)
def test_mpirun_with_volcanos_host_flag_reaches_sshd_on_another_port(example, series):
    job = example("mpi")
    job.spec["plugins"]["mpi"] = ["--port=2222"]
    master, worker = job.containers
    master["command"][1:1] = ["--host", "$(MPI_HOST)", "-np", "2"]
    worker["command"] += ["-p", "2222"]
    assert job.run(**environment(series)) == workers("mpi", 0, 1)


@pytest.mark.parametrize("series", SERIES)
def test_the_default_hostfile_does_not_limit_a_scripts_own_hosts(example, series):
    job = example("mpi")
    master = job.containers[0]
    master["command"][1:1] = ["--host", "$(VC_MASTER_HOSTS),$(VC_WORKER_HOSTS)", "-np", "3"]
    assert job.run(**environment(series)) == ["mpi-master-0", *workers("mpi", 0, 1)]
