"""The real node and the process node, each with one GPU and a controller."""

import pytest

from gpujob.local import LocalCluster
from tests.frameworks.install_mpi import FOLDER, SERIES
from tests.kubelet.jobs import jobs_on
from tests.kubelet.real.node import RealNode, obstacle, real_node
from tests.kubelet.real.release import controller_logs, install_chart
from tests.support.cluster import Cluster

OPEN_MPI = FOLDER / SERIES[-1]


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the marks.
def pytest_collection_modifyitems(items):
    """Give each kind of node a worker of its own, since these tests mostly wait."""
    for item in (item for item in items if item.get_closest_marker("node")):
        chosen = item.callspec.params.get("node") if hasattr(item, "callspec") else None
        is_real = chosen != "process" and not {"node", "real"}.isdisjoint(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group("real" if is_real else "other"))


@pytest.fixture(scope="session", autouse=True)
def _requirements():
    """No skip: a run that was asked for, and proves nothing, must not look like a pass."""
    if reason := obstacle():
        pytest.exit(f"Cannot start a real node. {reason}", returncode=1)
    if not OPEN_MPI.is_dir():
        pytest.exit(f"Open MPI is not in {OPEN_MPI}. `make test-node` installs it.", returncode=1)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    with real_node(tmp_path_factory.mktemp("real-node")) as node:
        node.add_gpus(1)
        install_chart(node)
        yield node


@pytest.fixture(scope="session")
def notices():
    """What the process node has told its user."""
    return []


@pytest.fixture(scope="session")
def process(notices, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("process-node")
    with LocalCluster(gpus_per_node=1, workdir=workdir, notify=notices.append) as cluster:
        yield Cluster(cluster.kubeconfig, workdir)


@pytest.fixture
def node(request):
    return request.getfixturevalue(getattr(request, "param", "real"))


@pytest.fixture
def jobs(node, request):
    with jobs_on(node, request) as jobs:
        yield jobs
    if isinstance(node, RealNode):
        print(controller_logs(node, "--tail=20"))
