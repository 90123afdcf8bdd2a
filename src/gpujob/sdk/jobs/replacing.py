"""Runs a job that is over once more, with a new spec and its old name, attempts and cost."""

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Invalid
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import ActionRefused, JobError
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.editing import FIELD_MANAGER, edit_spec
from gpujob.sdk.jobs.reading import GPUJOBS, Target, as_job, read_document
from gpujob.sdk.jobs.uploading import store_uploads


async def replace(
    client: Client, namespace: str, document: Object, staged: Staged, *, dry_run: bool
) -> GpuJob:
    metadata = document["metadata"]
    stored = await read_document(client, Target(namespace, metadata["name"]))
    old = as_job(stored)
    _require_over(old)
    if dry_run:
        return old

    def edit(job: GpuJob, spec: Object) -> None:
        _require_over(job)
        spec.clear()
        spec.update(document["spec"], run=job.spec.run + 1)

    await store_uploads(client, as_job(stored | {"spec": document["spec"]}), staged)
    try:
        new = await edit_spec(client, Target(namespace, old.name, old.uid), edit, repeatable=False)
    except Invalid as error:
        raise ActionRefused(f"cannot replace {old.name}; use another name. {error}") from error
    if "run" not in new["spec"]:
        raise JobError("the cluster's CRD is too old to replace a job; run `gpujob install`")
    if marks := {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}:
        new = await client.patch(
            GPUJOBS, old.name, {"metadata": marks}, namespace=namespace, field_manager=FIELD_MANAGER
        )
    return as_job(new)


def _require_over(job: GpuJob) -> None:
    if not outcome.is_over(job):
        raise ActionRefused(
            f"cannot replace {job.name}: it is not over, and its work would be lost; "
            "terminate it first, or use another name"
        )
