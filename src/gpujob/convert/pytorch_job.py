"""Converts Kubeflow's PyTorchJob."""

import re

from gpujob.api.model import Object
from gpujob.api.types.policies import Action, Event
from gpujob.convert import policies, templates
from gpujob.convert.base import Conversion, Find
from gpujob.convert.fields import ANYTHING, COUNT, FLAG, POSITIVE, TEXT, Fields
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.replica_specs import Replicas, kubeflow_kind

_PORT_NAME, _PORT = "pytorchjob-port", 23456
# With any of these in its container, a job needs torchrun's own rendezvous, or cannot wait warm.
_OWN_RENDEZVOUS = re.compile(
    r"nnodes|standalone|rdzv[-_]endpoint|livenessProbe|startupProbe", re.IGNORECASE
)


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

    shrinks = is_elastic and _can_restart_in_place(elastic, replicas)
    has_ranks = "master" in replicas.tasks or shrinks or not is_elastic
    if has_ranks:
        port = replicas.port(
            "master" if "master" in replicas.tasks else "worker", _PORT_NAME, _PORT
        )
        draft.use("pytorch", replicas.specs.path, *[f"--port={port}"] * (port != _PORT))
    if "master" in replicas.tasks:
        replicas.lead("master")
    if is_elastic and replicas.tasks and "worker" not in replicas.tasks:
        draft.source.refuse("elasticPolicy", "needs a Worker")
    if shrinks:
        _as_elastic_gang(draft, elastic, replicas)
    elif is_elastic:
        variables = _rendezvous(elastic, replicas)
        if not has_ranks:
            variables["PET_NPROC_PER_NODE"] = processes
            draft.spec["minSuccess"] = 1  # The first agent to finish has waited for the others.
        for task in draft.tasks:
            policies.on(task, Event.POD_EVICTED, Action.RESTART_POD)
            for container in templates.containers(task):
                templates.add_variables(container, variables)
    return replicas.finish(*[f"--nproc-per-node={processes}"] * (has_ranks and processes != "auto"))


def _can_restart_in_place(elastic: Fields, replicas: Replicas) -> bool:
    """Whether gpujob can give out the ranks and restart them, in torchrun's stead."""
    for task in replicas.tasks.values():
        main, *others = templates.containers(task)
        is_endless = task["template"]["spec"]["restartPolicy"] == "Always"
        if others or is_endless or not main.get("command") or _OWN_RENDEZVOUS.search(str(main)):
            return False
    return bool(replicas.count("worker")) and not elastic.take("standalone", FLAG)


def _as_elastic_gang(draft: JobDraft, elastic: Fields, replicas: Replicas) -> None:
    size = sum(task["replicas"] for task in draft.tasks)
    least, most = _limits(elastic, size)
    draft.set("recovery", {"mode": "InPlace", "minReplicas": min(least, size)}, elastic.path)
    replicas.restart_together(elastic.take("maxRestarts", COUNT, 0))
    if least > size or most > size:
        field = "minReplicas" if least > size else "maxReplicas"
        elastic.warn(field, f"the job has at most its {size} replicas; add more with gpujob scale")
    for field in ("rdzvHost", "rdzvPort", "rdzvConf"):
        elastic.drop(field, "gpujob gives the pods their ranks")
    elastic.drop("rdzvBackend", "gpujob gives the pods their ranks", unless=("c10d",))
    elastic.take("rdzvId", ANYTHING)  # It only keeps jobs apart that share a store.
    for task in draft.tasks:
        (main,) = templates.containers(task)
        if re.search("rdzv[-_]backend", str(main), re.IGNORECASE):
            endpoint = {"PET_RDZV_ENDPOINT": "$(MASTER_ADDR):$(MASTER_PORT)"}
            templates.add_variables(main, endpoint)


def _limits(elastic: Fields, default: int) -> tuple[int, int]:
    """The fewest and the most pods. As in Kubeflow, each stands in for the other."""
    most = elastic.take("maxReplicas", POSITIVE)
    least = elastic.take("minReplicas", POSITIVE) or most or default
    if most and most < least:
        elastic.refuse("maxReplicas", "must be at least minReplicas")
    elastic.drop("metrics", "no autoscaler is made; resize the job with gpujob scale")
    return least, most or least


def _rendezvous(elastic: Fields, replicas: Replicas) -> dict[str, object]:
    """The `PET_` variables for an `elasticPolicy`. torchrun takes them as its flags' defaults."""
    least, most = _limits(elastic, replicas.count("worker"))
    host = elastic.take("rdzvHost", TEXT) or templates.first_address("worker")
    port = elastic.take("rdzvPort", POSITIVE) or replicas.port("worker", _PORT_NAME, _PORT)
    settings = (
        f"{entry.take('key', TEXT, '')}={entry.take('value', TEXT, '')}"
        for entry in elastic.children("rdzvConf")
    )
    variables = {
        "PET_RDZV_BACKEND": elastic.take("rdzvBackend", TEXT) or "c10d",
        "PET_RDZV_ENDPOINT": f"{host}:{port}",
        "PET_RDZV_ID": elastic.take("rdzvId", TEXT),
        "PET_RDZV_CONF": ",".join(settings),
        "PET_NNODES": f"{least}:{most}",
        "PET_MAX_RESTARTS": elastic.take("maxRestarts", COUNT),
        "PET_STANDALONE": "1" if elastic.take("standalone", FLAG) else None,
    }
    return {name: value for name, value in variables.items() if value not in (None, "")}


CONVERTER = kubeflow_kind("PyTorchJob", convert)
