"""The examples reach the right sum across pods."""

import re

import pytest
import yaml

from tests.kubelet.conftest import OPEN_MPI
from tests.kubelet.real import images

pytestmark = pytest.mark.node

# Four processes, two in each pod, each adding its rank plus one.
PODS = (0, 0, 1, 1)
EXAMPLES = images.REPOSITORY / "examples"


def example(name):
    return yaml.safe_load((EXAMPLES / name / "job.yaml").read_text())["spec"]


def results(logs):
    return sorted(re.findall(r"rank (\d) of (\d) on ([-\w]+)\S*: sum (\d+)", logs))


def expected(job):
    return [(str(rank), "4", f"{job}-worker-{pod}", "10") for rank, pod in enumerate(PODS)]


def test_two_pytorch_pods_meet_through_the_clusters_names(node, jobs):
    node.load("example/torchrun:1", images.pytorch(EXAMPLES / "torchrun"))
    jobs.claim("packages", images.PACKAGES)
    packages = {"volumes": [{"mountPath": "/packages", "volumeClaimName": "packages"}]}
    jobs.apply("torchrun", example("torchrun") | packages)
    status = jobs.final_status("torchrun")
    assert (status["phase"], status["attempt"]) == ("Succeeded", 0)
    logs = jobs.logs("torchrun-worker-0") + jobs.logs("torchrun-worker-1")
    assert results(logs) == expected("torchrun")


def test_mpirun_reaches_its_workers_over_ssh(node, jobs):
    node.load("example/mpi:1", images.mpi(EXAMPLES / "mpi", OPEN_MPI))
    jobs.apply("mpi", example("mpi"))
    status = jobs.final_status("mpi")
    assert (status["phase"], status["attempt"]) == ("Succeeded", 0)
    assert results(jobs.logs("mpi-master-0")) == expected("mpi")
    # sshd would run for ever, and hold the workers' GPUs.
    for worker in "mpi-worker-0", "mpi-worker-1":
        jobs.pods.wait(worker, lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed"))
