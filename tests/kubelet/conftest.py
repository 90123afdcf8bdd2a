"""Both kinds of node, each with one GPU and a controller. A test that takes `jobs` runs on both."""

import shutil

import pytest
import yaml

from gpujob.local import LocalCluster
from tests.frameworks.install_mpi import FOLDER, SERIES, environment
from tests.kubelet.jobs import jobs_on
from tests.kubelet.real import images
from tests.kubelet.real.node import RealNode, obstacle, real_node
from tests.kubelet.real.release import controller_logs, install_chart
from tests.support.cluster import Cluster

OPEN_MPI = FOLDER / SERIES[-1]


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the marks.
def pytest_collection_modifyitems(items):
    """Give each kind of node a worker of its own, since these tests mostly wait."""
    for item in (item for item in items if item.get_closest_marker("node")):
        chosen = item.callspec.params.get("node") if hasattr(item, "callspec") else None
        is_real = chosen == "real" or "real" in item.fixturenames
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
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment(SERIES[-1]).items():
            patch.setenv(name, value)
        with LocalCluster(gpus_per_node=1, workdir=workdir, notify=notices.append) as cluster:
            patch.undo()
            yield Cluster(cluster.kubeconfig, workdir)


@pytest.fixture(params=["real", "process"])
def node(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def jobs(node, request):
    with jobs_on(node, request) as jobs:
        yield jobs
    if isinstance(node, RealNode):
        print(controller_logs(node, "--tail=20"))


@pytest.fixture
def example(node):
    """Gives the node an example's files, as an image or in its folder, and returns the spec."""

    def provide(name):
        folder = images.REPOSITORY / "examples" / name
        if isinstance(node, RealNode):
            image = images.mpi(folder, OPEN_MPI) if name == "mpi" else images.pytorch(folder)
            node.load(f"example/{name}:1", image)
        else:
            shutil.copytree(folder, node.workdir, dirs_exist_ok=True)
        return yaml.safe_load((folder / "job.yaml").read_text())["spec"]

    return provide
