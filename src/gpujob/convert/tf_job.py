"""Converts Kubeflow's TFJob."""

from gpujob.api.model import Object
from gpujob.convert import policies
from gpujob.convert.base import Conversion, Find
from gpujob.convert.fields import one_of
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.replica_specs import Replicas, kubeflow_kind

_ROLES = ("Chief", "Master", "PS", "Worker", "Evaluator")
_PORT = 2222


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    replicas = Replicas(draft, "tfReplicaSpecs", dict.fromkeys(_ROLES, "Never"))
    tasks, specs = replicas.tasks, replicas.specs
    draft.use("tensorflow", specs.path)
    ports = {replicas.port(name, "tfjob-port", _PORT) for name in tasks}
    if (port := min(ports, default=_PORT)) != _PORT:
        draft.use("tensorflow", specs.path, f"--port={port}")
    if len(ports) > 1:
        draft.source.warn("tfReplicaSpecs", f"all roles listen on one tfjob-port, {port}")
    if "master" in tasks:
        key = str(replicas.sources["master"].path[-1])
        if "chief" in tasks:
            specs.refuse(key, "a job has a Chief or a Master, not both")
        specs.warn(key, "TF_CONFIG calls it chief")
        draft.use("tensorflow", specs.path, "--chief=master")

    waits_for_all = draft.source.take("successPolicy", one_of("AllWorkers"))
    chief = next((name for name in ("chief", "master") if name in tasks), None)
    if not (chief or waits_for_all) and replicas.count("worker") > 1:
        message = "the job waits for every worker, where Kubeflow waits only for worker 0"
        replicas.sources["worker"].warn("replicas", message)
    if chief:
        replicas.lead(chief)
    elif "worker" in tasks and len(tasks) > 1:
        policies.ends_job(tasks["worker"])
    draft.source.drop(
        "enableDynamicWorker",
        "TF_CONFIG lists every pod, and scaling restarts them",
        unless=(False,),
    )
    return replicas.finish()


CONVERTER = kubeflow_kind("TFJob", convert)
