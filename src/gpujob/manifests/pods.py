"""What every pod gets, whatever the plugins."""

import re
from collections.abc import Sequence

import msgspec

from gpujob.api import names
from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.spec import TaskSpec

# Kubernetes' default is 300 s, for all of which the other ranks would hold their GPUs in vain.
NODE_LOSS_TOLERANCE_SECONDS = 60
_IDENTITY = ("GPUJOB_NAME", "GPUJOB_TASK", "GPUJOB_INDEX", "GPUJOB_ATTEMPT")
_NODE_LOSS_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def from_template(job: Job, task: TaskSpec, index: int, attempt: int) -> PodDraft:
    template = msgspec.json.decode(msgspec.json.encode(task.template))  # The fastest deep copy.
    given = template.get("metadata", {})
    labels = given.get("labels", {}) | {
        names.JOB_LABEL: job.name,
        names.TASK_LABEL: task.name,
        names.INDEX_LABEL: str(index),
        names.ATTEMPT_LABEL: str(attempt),
    }
    annotations = given.get("annotations", {}) | {names.REVISION_ANNOTATION: job.pod_revision}
    if task.partition_policy:
        labels[names.PARTITION_LABEL] = str(index // task.partition_policy.partition_size)
    if task.topology_policy:
        annotations["volcano.sh/numa-topology-policy"] = task.topology_policy
    metadata = {
        "name": job.pod_name(task.name, index),
        "labels": labels,
        "annotations": annotations,
    }
    if "finalizers" in given:
        metadata["finalizers"] = given["finalizers"]
    return PodDraft(task, index, attempt, metadata, template["spec"])


def finish(job: Job, pod: PodDraft, avoided_nodes: Sequence[str]) -> None:
    """Runs after the plugins, so that the containers they add are treated alike."""
    _fill_defaults(job, pod.spec)
    values = (job.name, pod.task.name, str(pod.index), str(pod.attempt))
    identity = dict(zip(_IDENTITY, values, strict=True))
    for container in pod.all_containers:
        # Ours go first, so that the user's variables can refer to them.
        ours = [{"name": name, "value": value} for name, value in identity.items()]
        container["env"] = ours + container.get("env", [])
        if job.stored.metadata.annotations.get(names.LOG_EXCERPTS_ANNOTATION) != "false":
            container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    _leave_lost_nodes_soon(pod.spec)
    if avoided_nodes:
        _avoid(pod.spec, avoided_nodes)


def field_in_job(job: Job, task: str, field_in_pod: str) -> str:
    """Where the user wrote what the API server objects to in a pod."""
    field = re.sub(
        r"\.env\[(\d+)\]", lambda match: f".env[{int(match[1]) - len(_IDENTITY)}]", field_in_pod
    )
    if job.is_short_form:
        return field.replace("spec.containers[0].", "spec.")
    return f"spec.tasks[{list(job.tasks).index(task)}].template.{field}"


def _fill_defaults(job: Job, spec: Object) -> None:
    defaults = {
        "restartPolicy": "Never",
        "schedulerName": job.spec.scheduler_name,
        "priorityClassName": job.spec.priority_class_name,
        "dnsPolicy": "ClusterFirstWithHostNet" if spec.get("hostNetwork") else None,
    }
    spec.update({key: value for key, value in defaults.items() if value and not spec.get(key)})


def _leave_lost_nodes_soon(spec: Object) -> None:
    tolerations = spec.setdefault("tolerations", [])
    covered = {t.get("key", "") for t in tolerations if t.get("effect", "") in ("", "NoExecute")}
    tolerations += [
        {
            "key": taint,
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": NODE_LOSS_TOLERANCE_SECONDS,
        }
        for taint in _NODE_LOSS_TAINTS
        if covered.isdisjoint({taint, ""})
    ]


def _avoid(spec: Object, nodes: Sequence[str]) -> None:
    """A preference only: a node that has come back may be the last one with room."""
    # A field selector takes one value, so each node is a requirement of its own.
    elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in nodes]
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    preferences = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": elsewhere}})
