"""Kubeflow's PyTorchJob."""

from gpujob.api.model import Object
from gpujob.api.types.policies import Action, Event
from gpujob.convert import policies, templates
from gpujob.convert.base import Conversion, Find
from gpujob.convert.fields import COUNT, FLAG, POSITIVE, TEXT, Fields
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.replica_specs import Replicas, kubeflow_kind

_PORT_NAME, _PORT = "pytorchjob-port", 23456


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    replicas = Replicas(
        draft, "pytorchReplicaSpecs", {"Master": "OnFailure", "Worker": "OnFailure"}
    )
    elastic = draft.source.child("elasticPolicy")
    is_elastic = "elasticPolicy" in draft.source
    processes = elastic.take("nProcPerNode", POSITIVE)
    if processes:
        draft.source.forbid("nprocPerNode", "set either this or elasticPolicy.nProcPerNode")
    processes = str(processes or draft.source.processes("nprocPerNode") or "auto")

    has_ranks = "master" in replicas.tasks or not is_elastic
    if has_ranks:
        port = replicas.port(
            "master" if "master" in replicas.tasks else "worker", _PORT_NAME, _PORT
        )
        draft.use("pytorch", replicas.specs.path, *[f"--port={port}"] * (port != _PORT))
    if "master" in replicas.tasks:
        replicas.lead("master")
    if is_elastic:
        if replicas.tasks and "worker" not in replicas.tasks:
            draft.source.refuse("elasticPolicy", "needs a Worker")
        variables = _rendezvous(elastic, replicas)
        if not has_ranks:
            variables["PET_NPROC_PER_NODE"] = processes
            draft.spec["minSuccess"] = 1  # The first agent to finish has waited for the others.
        for task in draft.tasks:
            policies.on(task, Event.POD_EVICTED, Action.RESTART_POD)
            for container in templates.containers(task):
                templates.add_variables(container, variables)
    return replicas.finish(*[f"--nproc-per-node={processes}"] * (has_ranks and processes != "auto"))


def _rendezvous(elastic: Fields, replicas: Replicas) -> dict[str, object]:
    """torchrun takes these as its flags' defaults."""
    most = elastic.take("maxReplicas", POSITIVE)
    least = elastic.take("minReplicas", POSITIVE) or most or replicas.count("worker")
    if most and most < least:
        elastic.refuse("maxReplicas", "must be at least minReplicas")
    host = elastic.take("rdzvHost", TEXT) or templates.first_address("worker")
    port = elastic.take("rdzvPort", POSITIVE) or replicas.port("worker", _PORT_NAME, _PORT)
    settings = (
        f"{entry.take('key', TEXT, '')}={entry.take('value', TEXT, '')}"
        for entry in elastic.children("rdzvConf")
    )
    elastic.drop("metrics", "no autoscaler is made; resize the job with gpujob scale")
    variables = {
        "PET_RDZV_BACKEND": elastic.take("rdzvBackend", TEXT) or "c10d",
        "PET_RDZV_ENDPOINT": f"{host}:{port}",
        "PET_RDZV_ID": elastic.take("rdzvId", TEXT),
        "PET_RDZV_CONF": ",".join(settings),
        "PET_NNODES": f"{least}:{most or least}",
        "PET_MAX_RESTARTS": elastic.take("maxRestarts", COUNT),
        "PET_STANDALONE": "1" if elastic.take("standalone", FLAG) else None,
    }
    return {name: value for name, value in variables.items() if value not in (None, "")}


CONVERTER = kubeflow_kind("PyTorchJob", convert)
