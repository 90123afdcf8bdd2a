"""Kueue's kinds, labels and annotations."""

from gpujob.gang.kinds import Kind

API = "kueue.x-k8s.io"
VERSIONS = (f"{API}/v1beta2", f"{API}/v1beta1")
WORKLOADS = tuple(Kind(version, "Workload") for version in VERSIONS)

QUEUE_LABEL = f"{API}/queue-name"
MANAGED = f"{API}/managed"  # A label, and a finalizer too.
GROUP = f"{API}/pod-group-name"
SIZE = f"{API}/pod-group-total-count"
INDEX = f"{API}/pod-group-pod-index"
ROLE = f"{API}/role-hash"
RETRIABLE = f"{API}/retriable-in-group"

INHERITED_LABELS = (QUEUE_LABEL, f"{API}/priority-class", f"{API}/max-exec-time-seconds")
# These two are prefixes of annotations.
TOPOLOGY = f"{API}/podset-"
PROVISIONING = f"provreq.{API}/"

PINNING = {
    f"{TOPOLOGY}{kind}-topology"
    for kind in ("required", "preferred", "unconstrained", "slice-required")
}
"""A pod that Kueue places by topology has one of these. Kueue adds one if its user did not."""
SUCCEEDED_PODS_GATE = "PodIntegrationCountSucceededPodsAsReady"
