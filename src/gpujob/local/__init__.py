"""A real Kubernetes control plane and a process node, on this machine."""

from gpujob.local.errors import LocalClusterError

__all__ = ["LocalClusterError"]
