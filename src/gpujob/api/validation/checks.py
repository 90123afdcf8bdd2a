"""What the API server cannot check in a job. The controller does, before it creates any pod.

The checks of pod templates foresee the commonest refusals of a pod, and are never stricter.
"""

import math
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from gpujob.api.job import Job, dependencies
from gpujob.api.model import DNS_LABEL, DNS_SUBDOMAIN, Mistake, Object
from gpujob.api.names import GPU, MAX_NAME_LENGTH, SPARE
from gpujob.api.pods.requests import requests_of
from gpujob.api.quorum import Quorum
from gpujob.api.types.spec import Spec, TaskSpec
from gpujob.api.units import parse_quantity
from gpujob.api.validation.core_types import core_schema
from gpujob.api.validation.document import Path, check, suggestion
from gpujob.api.validation.metadata import ANNOTATIONS, LABELS
from gpujob.api.validation.plugin_names import BUILT_IN

_CONTAINER_NAME = {"type": "string", "pattern": DNS_LABEL, "maxLength": MAX_NAME_LENGTH}
_OBJECT_NAME = {"type": "string", "pattern": DNS_SUBDOMAIN, "maxLength": 253}
_OWN_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_CLAIM_SOURCES = ("resourceClaimName", "resourceClaimTemplateName")
_CAPABILITIES = """
    ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN
    MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID
    SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE
    SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM
""".split()  # noqa: SIM905
_CHOICES = {
    "effect": ["NoSchedule", "PreferNoSchedule", "NoExecute"],
    "restartPolicy": ["Always", "OnFailure", "Never"],
    "imagePullPolicy": ["Always", "IfNotPresent", "Never"],
}


def late_mistakes(job: Job) -> Iterator[Mistake]:
    """The mistakes that the schema and the CEL rules let through."""
    yield from _dependency_cycle(job)
    yield from _unreachable_gang(job)
    yield from _spares_and_shrinking(job)
    if job.is_short_form:
        yield from _short_form(job)
    for position, task in enumerate(job.spec.tasks):
        yield from _template(job, task, ("spec", "tasks", position, "template"))


def _dependency_cycle(job: Job) -> Iterator[Mistake]:
    try:
        TopologicalSorter({name: dependencies(task) for name, task in job.tasks.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = ("spec", "tasks", list(job.tasks).index(cycle[0]), "dependsOn")
        yield Mistake(path, f"the tasks wait for each other in a cycle: {' -> '.join(cycle)}")


def _unreachable_gang(job: Job) -> Iterator[Mistake]:
    first = sum(task.replicas for task in job.tasks.values() if not dependencies(task))
    if Quorum.of(job).size > first > 0:
        path = ("spec", "scheduling", "schedulingPolicy", "gang", "minCount")
        yield Mistake(path, f"must be at most {first}: the other pods wait for those in dependsOn")


def _spares_and_shrinking(job: Job) -> Iterator[Mistake]:
    spec, path = job.spec, ("spec", "recovery")
    if not (spec.recovery and job.asks_to_move_ranks):
        return
    # Each rank may come to be held by a spare, and some lost ones may still be terminating.
    last_spare = job.spare_name(2 * (spec.total_replicas + job.spares))
    if len(last_spare) > MAX_NAME_LENGTH:
        yield Mistake(path, f"a spare's name, such as {last_spare}, would be too long for a host")
    if SPARE in job.tasks:
        yield Mistake(path, f"the pods of the task {SPARE} would have the names of spares")
    if not (least := spec.recovery.min_replicas):
        return
    if least > spec.total_replicas > 0:
        yield Mistake((*path, "minReplicas"), f"must be at most replicas, {spec.total_replicas}")
    gang = spec.scheduling.gang if spec.scheduling else None
    rivals = {
        "minAvailable": spec.min_available or any(task.min_available for task in spec.tasks),
        "minSuccess": spec.min_success,
        "minCount": gang and gang.min_count,
    }
    for field in filter(rivals.get, rivals):
        yield Mistake((*path, "minReplicas"), f"sets the gang's minimum itself, so remove {field}")


def _short_form(job: Job) -> Iterator[Mistake]:
    yield from _image(job.spec.image, ("spec", "image"))
    yield from _short_form_pod(job.spec)
    resources = job.spec.resources or {}
    gpu = job.spec.gpu_resource or GPU
    if not _is_device(gpu):
        yield Mistake(("spec", "gpuResource"), "must be a device, not one of Kubernetes' own")
    gpus = [side for side in ("limits", "requests") if gpu in (resources.get(side) or {})]
    for side in gpus:
        yield Mistake(("spec", "resources", side, gpu), "ask for GPUs with spec.gpus")
    if not gpus:
        yield from _resources(resources, ("spec", "resources"))


def _short_form_pod(spec: Spec) -> Iterator[Mistake]:
    yield from check(spec.node_selector or {}, LABELS, ("spec", "nodeSelector"))
    yield from check(spec.pod_labels or {}, LABELS, ("spec", "podLabels"))
    yield from check(spec.pod_annotations or {}, ANNOTATIONS, ("spec", "podAnnotations"))
    for position, toleration in enumerate(spec.tolerations):
        yield from _choice(toleration, "effect", ("spec", "tolerations", position))
    for position, name in enumerate(spec.capabilities):
        if name not in _CAPABILITIES:  # The API server takes any word.
            problem = f"Linux has no capability {name!r}{suggestion(name, _CAPABILITIES)}"
            yield Mistake(("spec", "capabilities", position), problem)
    for position, claim in enumerate(spec.resource_claims):
        path = ("spec", "resourceClaims", position)
        if len(sources := [field for field in _CLAIM_SOURCES if field in claim]) != 1:
            yield Mistake(path, f"set exactly one of {' and '.join(_CLAIM_SOURCES)}")
        for field in sources:
            yield from check(claim[field], _OBJECT_NAME, (*path, field))
    context = spec.security_context or {}
    if context.get("runAsNonRoot") and context.get("runAsUser") == 0:
        # The API server takes such a pod, and the kubelet never starts it.
        yield Mistake(("spec", "securityContext", "runAsUser"), "must not be 0 with runAsNonRoot")


def _template(job: Job, task: TaskSpec, path: Path) -> Iterator[Mistake]:
    metadata, pod = task.template.get("metadata") or {}, task.template.get("spec") or {}
    for field, schema in (("labels", LABELS), ("annotations", ANNOTATIONS)):
        yield from check(metadata.get(field) or {}, schema, (*path, "metadata", field))
    yield from _choice(pod, "restartPolicy", (*path, "spec"))
    volumes = [volume["name"] for volume in pod.get("volumes") or ()]
    names: set[str] = set()
    for kind in ("containers", "initContainers"):
        for position, container in enumerate(pod.get(kind) or ()):
            here = (*path, "spec", kind, position)
            yield from _container(container, names, here)
            yield from _mounts(job, container, volumes, here)
            if task.topology_policy not in (None, "none") and not _has_whole_cpus(container):
                message = f"topologyPolicy {task.topology_policy} needs a whole number of CPUs"
                yield Mistake((*here, "resources", "requests", "cpu"), message)


def _container(container: Object, names: set[str], path: Path) -> Iterator[Mistake]:
    name = container.get("name", "")
    yield from check(name, _CONTAINER_NAME, (*path, "name"))
    if name in names:
        yield Mistake((*path, "name"), "another container of the pod has this name")
    names.add(name)
    yield from _image(container.get("image"), (*path, "image"))
    yield from _choice(container, "imagePullPolicy", path)
    yield from _resources(container.get("resources") or {}, (*path, "resources"))


def _choice(owner: Object, field: str, path: Path) -> Iterator[Mistake]:
    if owner.get(field):
        yield from check(owner[field], {"type": "string", "enum": _CHOICES[field]}, (*path, field))


def _image(image: str | None, path: Path) -> Iterator[Mistake]:
    if not image:
        yield Mistake(path, "required")
    elif image != image.strip():
        yield Mistake(path, "must not start or end with a space")


def _mounts(job: Job, container: Object, volumes: list[str], path: Path) -> Iterator[Mistake]:
    for position, mount in enumerate(container.get("volumeMounts") or ()):
        name = mount["name"]
        if name not in volumes and not _may_come_from_a_plugin(job, name):
            message = f"the pod has no such volume{suggestion(name, volumes)}"
            yield Mistake((*path, "volumeMounts", position, "name"), message)


def _may_come_from_a_plugin(job: Job, volume: str) -> bool:
    """Whether a plugin may add this volume, so that a template can mount it undeclared.

    Built-in plugins name such volumes after the job. Other plugins may use any name.
    """
    plugins = job.spec.plugins.keys()
    stem = job.name[:50].replace(".", "-")  # A volume's name is a DNS label.
    return bool(plugins) and (volume.startswith(stem) or not plugins <= set(BUILT_IN))


def _resources(resources: Object, path: Path) -> Iterator[Mistake]:
    if mistakes := list(check(resources, core_schema("ResourceRequirements"), path)):
        yield from mistakes
        return
    limits, requests = _thousandths(resources, "limits"), _thousandths(resources, "requests")
    for name, limit in limits.items():
        if "/" not in name and name not in _OWN_RESOURCES and not name.startswith("hugepages-"):
            problem = "must be cpu, memory, or a name with a domain, such as rdma/ib"
            yield Mistake((*path, "limits", name), problem)
        if _is_device(name) and limit % 1000:
            yield Mistake((*path, "limits", name), "must be a whole number")
    for name, request in requests.items():
        if _is_device(name) and request != limits.get(name):
            yield Mistake((*path, "requests", name), "needs a limit of the same amount")
        elif request > limits.get(name, request):
            yield Mistake((*path, "requests", name), "must not exceed its limit")


def _thousandths(resources: Object, side: str) -> dict[str, int]:
    """The requests or limits in thousandths, rounded up as the API server does to compare them."""
    amounts = (resources.get(side) or {}).items()
    return {name: math.ceil(parse_quantity(amount) * 1000) for name, amount in amounts}


def _is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _has_whole_cpus(container: Object) -> bool:
    cpus = requests_of(container).get("cpu", 0)
    return cpus > 0 and cpus == int(cpus)
