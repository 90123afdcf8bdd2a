"""Finds the runtime that a TrainJob names."""

from gpujob.api.model import DNS_SUBDOMAIN, Object
from gpujob.api.validation.document import check
from gpujob.convert.base import CannotFind, Find, included
from gpujob.convert.fields import Fields, one_of
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.jobset import STEP_LABEL

_GROUP = "trainer.kubeflow.org"
API_VERSION = f"{_GROUP}/v1alpha1"
_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
_NAME = {"type": "string", "pattern": DNS_SUBDOMAIN, "maxLength": 253}

# Most TrainJobs name this runtime, and a cluster without Trainer does not have it.
_STOCK = (_KINDS[0], "torch-distributed")
_STOCK_IMAGE = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"


def runtime_of(job: object) -> tuple[str, str, str] | None:
    """The kind and name of a TrainJob's runtime, and the job's namespace."""
    match job:
        case {
            "kind": "TrainJob",
            "spec": {"runtimeRef": {"name": str(name), **rest}},
            "metadata": dict(metadata),
        }:
            kind = rest.get("kind") or _KINDS[0]
            if kind in _KINDS and not any(check(name, _NAME)):
                return str(kind), name, str(metadata.get("namespace") or "")
    return None


def open_runtime(draft: JobDraft, find: Find) -> Fields | None:
    """The runtime's spec, or None if it was refused."""
    reference = draft.source.child("runtimeRef", required=True)
    reference.take("apiGroup", one_of(_GROUP))
    kind = reference.take("kind", one_of(*_KINDS), _KINDS[0])
    if not (name := reference.take("name", _NAME, required=True)):
        return None
    advice = f"pass the {kind} {name} with the job"
    try:
        runtime = find(kind, name)
    except CannotFind as error:
        reference.refuse("name", f"not in the input, and {error}; {advice}")
        return None
    if runtime is None and (kind, name) == _STOCK:
        assumed = f"Trainer's stock runtime is assumed, whose image is {_STOCK_IMAGE}"
        reference.warn("name", f"not in the input or the cluster, so {assumed}")
        runtime = _stock_runtime()
    if runtime is None:
        reference.refuse("name", f"not in the input or the cluster; {advice}")
        return None
    return draft.open(runtime, (included(kind, name),))[1]


def _stock_runtime() -> Object:
    pod = {"spec": {"containers": [{"name": "node", "image": _STOCK_IMAGE}]}}
    job = {"metadata": {"labels": {STEP_LABEL: "trainer"}}, "spec": {"template": pod}}
    jobset = {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}}
    return {"spec": {"mlPolicy": {"torch": {}}, "template": jobset}}
