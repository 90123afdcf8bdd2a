"""A real Kubernetes control plane and a process node, on this machine."""

from gpujob.local.claim_store import claims_folder
from gpujob.local.cluster import LocalCluster
from gpujob.local.errors import LocalClusterError
from gpujob.local.gpus import real_gpu_count
from gpujob.local.persistent import PersistentCluster, disconnect, down, find, reconnect, status, up

StandingCluster = PersistentCluster  # The name under which it was released.

__all__ = [
    "LocalCluster",
    "LocalClusterError",
    "PersistentCluster",
    "StandingCluster",
    "claims_folder",
    "disconnect",
    "down",
    "find",
    "real_gpu_count",
    "reconnect",
    "status",
    "up",
]
