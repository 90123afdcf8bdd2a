"""Runs a job that is over once more, with a new spec and its old name, attempts and cost."""

from gpujob.api.facts import sweeps
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.gang.admission.kueue.names import QUEUE_LABEL
from gpujob.kube import Invalid
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.editing import Editor
from gpujob.sdk.jobs.reading import Target, as_job


async def replace(editor: Editor, target: Target, document: Object) -> tuple[GpuJob, GpuJob]:
    """The job as it was, and as it is with the document's spec. Raises `JobNotFound`.

    It gets the document's labels, but stays in Kueue's queue. Annotations add to the old ones, but
    those of a sweep go: the new result did not come from those parameters.
    """
    seen, given = [], document["metadata"]
    of_a_sweep = dict.fromkeys(sweeps.METADATA["annotations"])
    metadata = {"annotations": of_a_sweep | (given.get("annotations") or {})}

    def edit(job: GpuJob, spec: Object) -> None:
        if not (job.spec.dev and "dev" in document["spec"]):  # A dev box keeps its work.
            _require_over(job)
        seen.append(job)
        spec.clear()
        spec.update(document["spec"], run=job.spec.run + 1)
        removed = dict.fromkeys(job.metadata.labels.keys() - {QUEUE_LABEL})
        metadata["labels"] = removed | (given.get("labels") or {})

    try:
        new = await editor.apply(target, edit, metadata)
    except Invalid as error:
        raise ActionRefused(f"cannot replace {target.name}; use another name. {error}") from error
    return seen[-1], as_job(new)


def _require_over(job: GpuJob) -> None:
    if not outcome.is_over(job):
        raise ActionRefused(
            f"cannot replace {job.name}: it is not over, and its work would be lost; "
            "terminate it first, or use another name. To change only its code or command, use "
            "`gpujob restart`"
        )
