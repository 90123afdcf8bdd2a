"""Which resources and annotations give a pod the fast network between nodes."""

import re

EFA = "vpc.amazonaws.com/efa"
GKE_NETWORK = "networking.gke.io.networks/"
"""With a network's name, the resource for one of a GKE node's further interfaces."""
GKE_INTERFACES = "networking.gke.io/interfaces"
MULTUS_NETWORKS = "k8s.v1.cni.cncf.io/networks"

# Administrators name most of these themselves, so the pattern goes by the usual words.
_FABRIC = re.compile(
    rf"{re.escape(EFA)}|rdma/.+|.+/.*(rdma|roce(?!ss)|infiniband|mlnx).*|nvidia\.com/(hostdev|ib).*"
)


def is_fabric(resource: str) -> bool:
    """Whether a resource is an RDMA device: EFA, InfiniBand or RoCE."""
    return _FABRIC.fullmatch(resource) is not None
