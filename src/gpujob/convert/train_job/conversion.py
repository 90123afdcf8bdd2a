"""Sizes a runtime's tasks for a TrainJob, and wires them for its framework."""

import math
from copy import deepcopy

from gpujob.api.model import InvalidJob, Object
from gpujob.api.pods.requests import requests_of
from gpujob.api.validation.core_types import core_schema
from gpujob.convert import templates
from gpujob.convert.base import Conversion, Find
from gpujob.convert.fields import COUNT, FLAG, MAPPING, POSITIVE, TEXT, WORDS, Fields
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.jobset import ReplicatedJob, add_jobset
from gpujob.convert.mpi_job import use_mpi
from gpujob.convert.train_job.patches import add_metadata, apply_patches, merge
from gpujob.convert.train_job.runtimes import open_runtime

_NODE = "node"
_PORT = 29500


def convert(document: Object, find: Find) -> Conversion:
    draft = JobDraft(document)
    spec = draft.source
    if (runtime := open_runtime(draft, find)) is None:
        raise InvalidJob(*draft.findings.mistakes)
    template = runtime.child("template", required=True)
    add_metadata(draft, template.child("metadata"))
    members = add_jobset(draft, template.child("spec", required=True))
    apply_patches(draft, members)
    _initialize(spec.child("initializer"), members)
    if trainer := _step(members, "trainer", _NODE):
        _train(draft, runtime.child("mlPolicy"), *trainer, members)
    else:
        runtime.drop("mlPolicy", "the runtime has no trainer step with a container named node")
        spec.forbid("trainer", "the runtime has no trainer step with a container named node")

    groups = runtime.child("podGroupPolicy")
    groups.child("coscheduling").drop(
        "scheduleTimeoutSeconds", "the scheduler's own holds", unless=(60,)
    )
    draft.copy(groups.child("volcano"), "networkTopology", MAPPING)
    if "volcano" in groups:
        draft.spec["schedulerName"] = "volcano"
    draft.copy(spec, "activeDeadlineSeconds", COUNT)
    draft.copy(spec, "suspend", FLAG)
    spec.drop(
        "managedBy", "gpujob runs the job", unless=("trainer.kubeflow.org/trainjob-controller",)
    )
    return draft.finish()


def _container(member: ReplicatedJob, name: str) -> Object | None:
    return next((c for c in templates.containers(member.task) if c["name"] == name), None)


def _step(
    members: dict[str, ReplicatedJob], step: str, container: str
) -> tuple[ReplicatedJob, Object] | None:
    for member in members.values():
        if member.step == step and (found := _container(member, container)):
            return member, found
    return None


def _initialize(initializers: Fields, members: dict[str, ReplicatedJob]) -> None:
    for field in ("dataset", "model"):
        source, name = initializers.child(field), f"{field}-initializer"
        uri = source.take("storageUri", TEXT)
        env = source.take("env", core_schema("[]EnvVar"), [])
        secret = source.child("secretRef").take("name", TEXT)
        if step := _step(members, name, name):
            container = step[1]
            merge(container, {"env": [{"name": "STORAGE_URI", "value": uri}] * bool(uri) + env})
            if secret:
                container.setdefault("envFrom", []).append({"secretRef": {"name": secret}})
        elif source:
            initializers.refuse(field, f"the runtime has no {name} step")


def _train(
    draft: JobDraft,
    policy: Fields,
    member: ReplicatedJob,
    container: Object,
    members: dict[str, ReplicatedJob],
) -> None:
    trainer, mpi = draft.source.child("trainer"), policy.child("mpi")
    as_node = mpi.take("runLauncherAsNode", FLAG, False)
    nodes = members.get(_NODE, member) if "mpi" in policy else member
    if member.jobs != 1 or nodes.jobs != 1:
        (nodes if member.jobs == 1 else member).source.refuse("replicas", "must be 1; set numNodes")

    fields = {"image": TEXT, "command": WORDS, "args": WORDS}
    own = {name: trainer.take(name, schema) for name, schema in fields.items()}
    container.update({name: value for name, value in own.items() if value is not None})
    shared = {
        "env": trainer.take("env", core_schema("[]EnvVar"), []),
        "resources": trainer.take("resourcesPerNode", core_schema("ResourceRequirements"), {}),
    }
    for target in (member, nodes) if as_node else (member,):
        if node := _container(target, _NODE):
            merge(node, deepcopy({name: value for name, value in shared.items() if value}))
            place = (
                "template",
                "spec",
                "containers",
                templates.containers(target.task).index(node),
            )
            if shared["resources"]:
                draft.trace(target.task, (*place, "resources"), (*trainer.path, "resourcesPerNode"))
            if own["image"] is not None and target is member:
                draft.trace(target.task, (*place, "image"), (*trainer.path, "image"))
    if own["command"] == ["tune", "run"]:
        trainer.refuse("command", "Trainer chooses torchtune's recipe and config; write them out")

    default = policy.take("numNodes", POSITIVE, 1 if policy else member.task["replicas"])
    if count := trainer.take("numNodes", POSITIVE):
        nodes.task["replicas"] = max(count - 1, 1) if as_node else count
        draft.trace(nodes.task, ("replicas",), (*trainer.path, "numNodes"))
    elif nodes is member:
        member.task["replicas"] = default
    _wire(draft, policy, mpi, trainer, (member.task, nodes.task), container)


def _wire(
    draft: JobDraft,
    policy: Fields,
    mpi: Fields,
    trainer: Fields,
    tasks: tuple[Object, Object],
    container: Object,
) -> None:
    """Add the plugins for the runtime's framework.

    `tasks` are the trainer's and the nodes', which differ only under MPI.
    """
    name, gpus = tasks[0]["name"], templates.gpus(container)
    ranks = (f"--worker={name}", f"--port={_PORT}")
    torch = policy.child("torch")
    for marker in ("jax", "xgboost"):
        policy.child(marker)
    policy.forbid("flux", "Flux is not supported")
    if "torch" in policy:
        draft.use("pytorch", policy.path, *ranks)
        torch.drop("elasticPolicy", "the job has a fixed size")
        torch.drop("envInjection", "only the trainer's regular containers get the PET_ variables")
        default = torch.processes("numProcPerNode")
        processes = trainer.processes("numProcPerNode") or default or "auto"
        if processes == "auto" or (processes == "cpu" and not gpus):
            processes = str(gpus or math.ceil(requests_of(container).get("cpu", 0)) or 1)
        if processes != str(gpus or 1):
            templates.add_variables(container, {"PET_NPROC_PER_NODE": processes})
    elif "mpi" in policy:
        slots = mpi.take("numProcPerNode", POSITIVE, 1)
        slots = trainer.take("numProcPerNode", POSITIVE) or (slots if slots > 1 else gpus or 1)
        roles = (f"--launcher={name}", f"--worker={tasks[1]['name']}")
        as_node = mpi.take("runLauncherAsNode", FLAG, False)
        use_mpi(draft, mpi, slots, *roles, as_worker=as_node and tasks[0] is not tasks[1])
    else:
        trainer.drop("numProcPerNode", "only torch and mpi runtimes use it")
    if "jax" in policy:
        draft.use("jax", policy.path, *ranks)
    if "xgboost" in policy:
        variables = {
            "DMLC_TRACKER_URI": templates.first_address(name),
            "DMLC_TRACKER_PORT": _PORT,
            "DMLC_TASK_ID": "$(GPUJOB_INDEX)",
            "DMLC_NUM_WORKER": tasks[0]["replicas"] * (gpus or 1),
        }
        templates.add_variables(container, variables)
