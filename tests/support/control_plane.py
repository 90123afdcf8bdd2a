"""A control plane for tests that must not share one."""

from contextlib import contextmanager

from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.support.cluster import Cluster


@contextmanager
def start_control_plane(folder):
    """etcd and the API server alone, with no garbage collection."""
    with ControlPlane(ensure_programs(), folder) as plane:
        plane.start_api_server()
        plane.wait_for_api_server()
        yield Cluster(plane.kubeconfig)
