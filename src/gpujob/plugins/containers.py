"""What a container's own settings say about it."""

from collections.abc import Collection

from gpujob.api.facts.fabric import is_fabric
from gpujob.api.model import Object

VISIBLE_GPUS = "NVIDIA_VISIBLE_DEVICES"
# KAI's shares of a GPU, and devices that the container runtime injects.
_GPU_ANNOTATIONS = ("gpu-fraction", "gpu-memory", "cdi.k8s.io/")


def own_value(container: Object, name: str) -> str | None:
    """A variable as written. One that only the kubelet can look up reads as `$(NAME)`."""
    for entry in reversed(container.get("env", ())):
        if entry["name"] == name:
            return f"$({name})" if entry.get("valueFrom") else entry.get("value", "")
    return None


def may_have_gpu(container: Object, pod_annotations: Collection[str]) -> bool:
    """Whether it asks for a device that is no network's. GPUs go by many names when shared."""
    resources = container.get("resources") or {}
    asked = (
        pair for side in ("limits", "requests") for pair in (resources.get(side) or {}).items()
    )
    return (
        any("/" in name and not is_fabric(name) and str(amount) != "0" for name, amount in asked)
        or bool(resources.get("claims"))
        or any(key.startswith(_GPU_ANNOTATIONS) for key in pod_annotations)
        or own_value(container, VISIBLE_GPUS) not in (None, "", "void", "none")
    )
