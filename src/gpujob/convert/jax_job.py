"""Converts Kubeflow's JAXJob."""

from gpujob.api.model import Object
from gpujob.convert.base import Conversion, Find
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.replica_specs import Replicas, kubeflow_kind


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    replicas = Replicas(draft, "jaxReplicaSpecs", {"Worker": "Never"})
    draft.use("jax", replicas.specs.path, f"--port={replicas.port('worker', 'jaxjob-port', 6666)}")
    return replicas.finish()


CONVERTER = kubeflow_kind("JAXJob", convert)
