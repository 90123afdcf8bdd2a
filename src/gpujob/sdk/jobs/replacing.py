"""Runs a job that is over once more, with a new spec and its old name, attempts and cost."""

from gpujob.api.facts import sweeps
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Invalid
from gpujob.sdk.errors import ActionRefused, JobError
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.editing import Editor
from gpujob.sdk.jobs.reading import Target, as_job


async def replace(editor: Editor, target: Target, document: Object) -> tuple[GpuJob, GpuJob]:
    """The job as it was, and as it is with the document's spec. Raises `JobNotFound`.

    The document's labels and annotations add to the old ones, but the old run's place in a sweep
    goes: the new result did not come from those parameters.
    """
    seen = []

    def edit(job: GpuJob, spec: Object) -> None:
        _require_over(job)
        seen.append(job)
        spec.clear()
        spec.update(document["spec"], run=job.spec.run + 1)

    metadata = {
        kind: dict.fromkeys(keys) | (document["metadata"].get(kind) or {})
        for kind, keys in sweeps.METADATA.items()
    }
    try:
        new = await editor.apply(target, edit, metadata)
    except Invalid as error:
        raise ActionRefused(f"cannot replace {target.name}; use another name. {error}") from error
    if "run" not in new["spec"]:
        raise JobError("the cluster's CRD is too old to replace a job; run `gpujob install`")
    return seen[-1], as_job(new)


def _require_over(job: GpuJob) -> None:
    if not outcome.is_over(job):
        raise ActionRefused(
            f"cannot replace {job.name}: it is not over, and its work would be lost; "
            "terminate it first, or use another name"
        )
