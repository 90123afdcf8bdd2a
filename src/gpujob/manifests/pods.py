"""What every pod gets, whatever the plugins."""

import re
from collections.abc import Sequence

import msgspec

from gpujob.api import names
from gpujob.api.draft import PodDraft
from gpujob.api.facts.privacy import has_private_logs
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.short_form import field_in_short_form
from gpujob.api.types.spec import TaskSpec
from gpujob.manifests.admissible import make_admissible
from gpujob.plugins.containers import VISIBLE_GPUS, may_have_gpu, own_value
from gpujob.plugins.edits import share_memory
from gpujob.plugins.registry import load_plugins
from gpujob.plugins.ssh_files import link_into_home

# How long a pod tolerates a lost node. Kubernetes' default is 300 s, for all of which the other
# ranks would hold their GPUs in vain.
NODE_LOSS_TOLERANCE_SECONDS = 60
_IDENTITY = ("GPUJOB_NAME", "GPUJOB_TASK", "GPUJOB_INDEX", "GPUJOB_ATTEMPT")
_VARIABLE = re.compile(r"(?P<env>(?P<kind>\w+)\[(?P<number>\d+)\]\.env)\[(?P<position>\d+)\]")
_INIT_CONTAINER = re.compile(r"initContainers\[(\d+)\]")
_NODE_LOSS_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# Without these an autoscaler evicts healthy pods to pack nodes, and each time a gang restarts.
_NO_CONSOLIDATION = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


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


def make_spare(job: Job, pod: PodDraft, name: str) -> None:
    """Turn a pod into a spare, which prefers a node to itself, so as not to be lost with a rank."""
    pod.metadata["name"] = name
    del pod.labels[names.INDEX_LABEL]
    pod.labels[names.SPARE_LABEL] = "true"
    own_pods = {"matchLabels": {names.JOB_LABEL: job.name}}
    term = {"labelSelector": own_pods, "topologyKey": "kubernetes.io/hostname"}
    apart = pod.spec.setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    preferences = apart.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 50, "podAffinityTerm": term})


def finish(job: Job, pod: PodDraft, avoided_nodes: Sequence[str]) -> None:
    """Add what every container gets. It runs after the plugins, so theirs get it too."""
    _fill_defaults(job, pod.spec)
    make_admissible(job, pod)
    link_into_home(pod)
    values = (job.name, pod.task.name, str(pod.index), str(pod.attempt))
    identity = dict(zip(_IDENTITY, values, strict=True))
    if any(may_have_gpu(container, pod.annotations) for container in pod.containers):
        share_memory(pod)
    for container in pod.all_containers:
        # Ours go first, so that the user's variables can refer to them.
        ours = [{"name": name, "value": value} for name, value in identity.items()]
        container["env"] = [*ours, *container.get("env", ()), *_default_env(job, pod, container)]
        if has_private_logs(job.stored):
            container["terminationMessagePolicy"] = "File"
        else:
            container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    pod.annotations.update(_NO_CONSOLIDATION | pod.annotations)
    _leave_lost_nodes_soon(pod.spec)
    if avoided_nodes:
        _avoid(pod.spec, avoided_nodes)


def field_in_job(job: Job, task: str, field_in_pod: str) -> str:
    """Where the user wrote what the API server objects to in a pod."""
    field = _INIT_CONTAINER.sub(lambda match: _init_in_template(job, task, match), field_in_pod)
    field = _VARIABLE.sub(lambda match: _variable_in_template(job, task, match), field)
    if job.is_short_form:
        return field_in_short_form(field)
    return f"spec.tasks[{list(job.tasks).index(task)}].template.{field}"


def _init_in_template(job: Job, task: str, match: re.Match[str]) -> str:
    """An init container's place in the template. A plugin's is modelled on the main container."""
    pod = from_template(job, job.tasks[task], 0, 0)
    written = [id(container) for container in pod.init_containers]
    for plugin in load_plugins(job).values():
        plugin.edit(pod)
    sent = id(dict(enumerate(pod.init_containers)).get(int(match[1])))
    return f"initContainers[{written.index(sent)}]" if sent in written else "containers[0]"


def _variable_in_template(job: Job, task: str, match: re.Match[str]) -> str:
    """A variable's place in the template, found by letting the plugins edit the pod once more."""
    pod = from_template(job, job.tasks[task], 0, 0)
    number, position = int(match["number"]), int(match["position"]) - len(_IDENTITY)
    for container in pod.spec.get(match["kind"], [])[number : number + 1]:
        written = [id(entry) for entry in container.get("env", ())]
        for plugin in load_plugins(job).values():
            plugin.edit(pod)
        sent = dict(enumerate(container.get("env", ()))).get(position)
        if id(sent) in written:
            return f"{match['env']}[{written.index(id(sent))}]"
    return match["env"]


def _default_env(job: Job, pod: PodDraft, container: Object) -> list[Object]:
    # A variable beats envFrom, unless it refers to itself. If envFrom lacks it the reference stays
    # as text, which Python takes for a yes.
    defaults = {"PYTHONUNBUFFERED": "$(PYTHONUNBUFFERED)" if container.get("envFrom") else "1"}
    if job.spec.stall_timeout:
        # containerd holds output until a line feed, which tqdm writes only for a bar below row 0.
        defaults["TQDM_POSITION"] = "1"
    if not may_have_gpu(container, pod.annotations):
        defaults[VISIBLE_GPUS] = "void"  # CUDA's images say `all`, and NVIDIA's runtime obeys.
    return [{"name": n, "value": v} for n, v in defaults.items() if own_value(container, n) is None]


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
    """Prefer other nodes, but allow these: one that has come back may be the last with room."""
    # A field selector takes one value, so each node is a requirement of its own.
    elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in nodes]
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    preferences = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": elsewhere}})
