"""Makes an object a job's own, by its namespace, label and owner reference."""

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL


def owned(job: Job, manifest: Object) -> Object:
    """A copy with the job's namespace, label and owner reference."""
    metadata = dict(manifest["metadata"])
    if job.namespace:
        metadata["namespace"] = job.namespace
    metadata["labels"] = {**metadata.get("labels", {}), JOB_LABEL: job.name}
    if job.uid:  # A job that is only being rendered has none.
        owner = {
            "apiVersion": job.stored.api_version,
            "kind": job.stored.kind,
            "name": job.name,
            "uid": job.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        metadata["ownerReferences"] = [owner, *metadata.get("ownerReferences", ())]
    return manifest | {"metadata": metadata}
