"""Real clusters, each started once for a test process, and a user of the local one."""

import contextlib
import gc
import signal
from pathlib import Path

import pytest

import gpujob
from gpujob.api.validation.crd import crd
from gpujob.local import LocalCluster
from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.support.cluster import Cluster
from tests.support.commands import User
from tests.support.namespaces import has_sandboxes

pytest_plugins = ["tests.support.workers"]

# None of these touches a pod's status, or deletes a pod because its node does not exist.
CONTROLLERS_WITHOUT_NODES = (
    "clusterrole-aggregation-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "persistentvolumeclaim-protection-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
)


def pytest_configure(config):
    text = "sandbox(what): needs pods in sandboxes for this, and is skipped where there are none"
    config.addinivalue_line("markers", text)


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("sandbox")) and not has_sandboxes():
        pytest.skip(f"this machine forbids namespaces, and the test needs {mark.args[0]}")


def pytest_collection_finish():
    """Exempt what collection made from garbage collection, which would scan it again and again."""
    gc.freeze()
    gc.set_threshold(50_000)  # A worker lives too long for the threshold of the `.pth` file.


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell's background job ignores these, and so would every process that a test starts."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """Keep local clusters and their claims out of the real home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _less_cpu():
    """Several clusters share the cores, so more threads only spin. Memory is the cheaper thing."""
    # A busy Go program's monitor thread wakes every 20 µs. Children inherit this slack of timers.
    with contextlib.suppress(OSError):
        Path("/proc/self/timerslack_ns").write_text("2000000")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its threads spin as NumPy is imported.
        for name, value in {"GOMAXPROCS": "1", "GOGC": "800", "GOMEMLIMIT": "768MiB"}.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def programs():
    """The cluster programs, for a test or fixture that starts a cluster of its own."""
    return ensure_programs()


@pytest.fixture(scope="session")
def control_plane(programs, tmp_path_factory):
    """etcd, an API server with our CRD, and a controller manager. Tests script pods' status."""
    with ControlPlane(programs, tmp_path_factory.mktemp("control-plane")) as plane:
        plane.start_api_server()
        plane.store_crd(crd())
        plane.wait_for_api_server()
        plane.start_controller_manager(CONTROLLERS_WITHOUT_NODES)
        yield Cluster(plane.kubeconfig)


@pytest.fixture
def namespace(control_plane):
    """The name of a fresh namespace on `control_plane`."""
    return control_plane.create_namespace()


@pytest.fixture(scope="session")
def local_cluster(tmp_path_factory):
    """The whole local cluster, controller included: 2 nodes, each with 2 counted GPUs."""
    workdir = tmp_path_factory.mktemp("work dir")
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CUDA_VISIBLE_DEVICES", "")  # The same on a machine that has GPUs.
            cluster = stack.enter_context(LocalCluster(nodes=2, gpus_per_node=2, workdir=workdir))
        yield Cluster(cluster.kubeconfig, workdir)


@pytest.fixture
def user(local_cluster, tmp_path):
    with User(local_cluster, tmp_path) as user:
        yield user


@pytest.fixture
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        yield client


@pytest.fixture
def folder(tmp_path):
    """Writes files, given as name and text, into a project's folder, and returns that."""
    root = tmp_path / "my project"
    root.mkdir()

    def write(files=()):
        for name, text in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return root

    return write
