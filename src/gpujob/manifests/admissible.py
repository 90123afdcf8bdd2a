"""Makes the containers that gpujob writes pass wherever the user's own would.

A user can change neither the short form's container nor one that a plugin adds, so neither may be
the reason that Pod Security, a ResourceQuota or a LimitRange refuses the pod.
"""

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, main_container
from gpujob.api.model import Object

_NOBODY = 65534
_SIZES = ("cpu", "memory", "ephemeral-storage")


def make_admissible(job: Job, pod: PodDraft) -> None:
    """Give gpujob's containers the security context and the size that admission may demand.

    It fills in only what is unset, and leaves a task's own containers as they were written.
    """
    template = pod.task.template["spec"]
    main = main_container(pod.task.template)
    written = {c["name"] for c in (*template.get("initContainers", ()), *template["containers"])}
    ours = [c for c in pod.all_containers if job.is_short_form or c["name"] not in written]
    for container in ours:
        _restrict(container, main, pod.spec.get("securityContext") or {})
    for container in pod.init_containers:
        if container["name"] not in written and container.get("restartPolicy") != "Always":
            _size_like(container, main)


def _restrict(container: Object, main: Object, of_pod: Object) -> None:
    """Add what the `restricted` level demands, if the main container runs as non-root."""
    of_main = of_pod | (main.get("securityContext") or {})
    if not of_main.get("runAsNonRoot"):
        return
    context = {
        "runAsNonRoot": True,
        "runAsGroup": of_main.get("runAsGroup"),
        # Only the user's own image is known to name a user other than root.
        "runAsUser": of_main.get("runAsUser")
        or (None if container.get("image") == main.get("image") else _NOBODY),
        "seccompProfile": dict(of_main.get("seccompProfile") or {"type": "RuntimeDefault"}),
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    own = container.get("securityContext") or {}
    if not own.get("privileged"):  # The API server refuses that beside the above.
        needed = {k: v for k, v in context.items() if v is not None and k not in of_pod}
        container["securityContext"] = needed | own
        if "capabilities" in own:
            own["capabilities"].setdefault("drop", ["ALL"])


def _size_like(container: Object, main: Object) -> None:
    """Give an init container the main one's size, which costs nothing, since it ends first.

    That keeps the pod's QoS class, and meets any bounds that the main container meets.
    """
    sizes = {
        side: amounts
        for side in ("requests", "limits")
        if (amounts := _sizes((main.get("resources") or {}).get(side) or {}))
    }
    if sizes:
        container.setdefault("resources", sizes)


def _sizes(amounts: Object) -> Object:
    return {name: amount for name, amount in amounts.items() if name in _SIZES}
