"""Whether a job's ranks can move from pod to pod, which spares and shrinking both need."""

import re
from datetime import datetime

import msgspec

from gpujob.api.facts.supervision import asks_for_in_place, ruled_out
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.spares import SpareFallback
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import Status

# These plugins tell a pod its rank and its peers in variables alone, which an order can change.
_MOVABLE_PLUGINS = {"env", "svc", "pytorch", "jax", "tensorflow", "kubeflow"}
_RANK_VARIABLE = re.compile(
    r"\b(GPUJOB_INDEX|V[CK]_TASK_INDEX|(PET_)?(NODE_)?RANK|(JAX_)?PROCESS_ID|TF_CONFIG"
    r"|WORLD_SIZE|PET_NNODES|(PET_)?MASTER_ADDR)\b"
)
_RANK_LABEL = re.compile(r"gpucloud\.dev/index|training\.kubeflow\.org/replica-index")


def why_ranks_cannot_move(job: Job) -> tuple[SpareFallback, str] | None:
    """What in the spec rules spares and shrinking out, with the word that shows it."""
    if not asks_for_in_place(job) or ruled_out(job):
        return SpareFallback.NOT_IN_PLACE, ""
    if plugin := min(job.spec.plugins.keys() - _MOVABLE_PLUGINS, default=""):
        return SpareFallback.PLUGIN, plugin
    for task in job.tasks.values():
        if word := _tie_to_pod(job, task):
            return SpareFallback.TIED_TO_POD, word
        for probe in ("livenessProbe", "startupProbe"):  # It would kill a pod that only waits.
            if job.main_container(task.name).get(probe):
                return SpareFallback.PROBE, probe
    return None


def wanted_spares(job: Job) -> int:
    """How many spares a running job keeps: its own, and one for each pod that it has shrunk by."""
    return job.spares + job.spec.total_replicas - job.replicas


def spare_gpu_seconds(job: Job, status: Status, now: datetime) -> int:
    """The GPU-seconds that the running spares have held, and that `gpuSeconds` lacks so far."""
    if not (status.spares and status.spares.since):
        return 0
    seconds = max(0, round((now - status.spares.since).total_seconds()))
    return status.spares.running * job.gpus_per_pod[job.spare_task] * seconds


def _tie_to_pod(job: Job, task: TaskSpec) -> str:
    """Something in a task that fixes a rank when its pod is made, or that names a rank's pod.

    Only the command and its variables are worked out anew for each attempt.
    """
    pod, main = task.template.get("spec") or {}, job.main_container(task.name)
    if task.partition_policy:
        return "partitionPolicy"
    if task.scheduling:
        return "a task's own scheduling"
    if pod.get("hostname"):
        return "hostname"
    once = [job.spec.setup, pod.get("initContainers"), main.get("volumeMounts")]
    pod_name = rf"(\b{re.escape(job.name)}|GPUJOB_NAME[)}}]?)-({'|'.join(job.tasks)})-\d+\b"
    whole = _text(task.template)
    found = (
        _RANK_VARIABLE.search(_text(once))
        or _RANK_LABEL.search(whole)
        or re.search(pod_name, whole)
    )
    return found[0] if found else ""


def _text(value: Object | list[object]) -> str:
    # A newline's escape would join its `n` to the next word.
    return msgspec.json.encode(value).decode().replace("\\n", " ")
