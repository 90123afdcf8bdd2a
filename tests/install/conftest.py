import itertools

import pytest

from gpujob.local.programs import ensure_programs
from tests.install.helpers import ControllerProcess, Jobs, StrictPlane, run_helm
from tests.support.cluster import Cluster
from tests.support.operator_tools import CHART


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """A cluster of their own, because these tests uninstall things and stop the API server."""
    folder = tmp_path_factory.mktemp("strict-plane")
    with StrictPlane(ensure_programs(), folder) as plane:
        plane.start_api_server()
        plane.wait_for_api_server()
        release = ["gpujob", CHART, "-n", "gpujob-system", "--create-namespace"]
        run_helm(folder, "install", *release, f"--kubeconfig={plane.kubeconfig}")
        Cluster(plane.kubeconfig).kubectl("wait", "--for=condition=Established", "crd", "--all")
        plane.start_controller_manager(["clusterrole-aggregation-controller"])
        yield plane


@pytest.fixture
def cluster(plane):
    return Cluster(plane.kubeconfig)


@pytest.fixture
def jobs(plane, cluster):
    jobs = Jobs(plane, cluster.create_namespace())
    yield jobs
    jobs.call("DELETE", "gpujobs", api="gpucloud.dev/v1")


@pytest.fixture
def start(tmp_path):
    """Starts `gpujob controller` with a kubeconfig and flags."""
    started, numbers = [], itertools.count()

    def start(*arguments):
        started.append(ControllerProcess(tmp_path / f"controller-{next(numbers)}.log", *arguments))
        return started[-1]

    yield start
    for controller in started:
        controller.process.kill()
        controller.process.wait()
