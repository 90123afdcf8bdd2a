"""A real Kubernetes control plane and a process node, on this machine."""

from gpujob.local.cluster import LocalCluster
from gpujob.local.errors import LocalClusterError
from gpujob.local.gpus import real_gpu_count
from gpujob.local.persistent import StandingCluster, down, find, status, up

__all__ = [
    "LocalCluster",
    "LocalClusterError",
    "StandingCluster",
    "down",
    "find",
    "real_gpu_count",
    "status",
    "up",
]
