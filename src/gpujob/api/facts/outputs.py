"""The layout of a claim that holds outputs.

Each run has the folder `.gpujob/<job>/<run>`. In it, `files` is the working folder, and the rest
is gpujob's own; see `inpod/outputs.sh`.
"""

from collections.abc import Iterator, Sequence

from gpujob.api.facts.history import is_record
from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import GROUP
from gpujob.api.types.outputs import AwaitedOutputs, Folder
from gpujob.api.types.resource import GpuJob

DEFAULT_CLAIM = "gpujob-outputs"
ROOT = ".gpujob"
FILES = "files"
CLAIM_LABEL = f"{GROUP}/outputs"
"""On a claim that a job has kept outputs on, so that they are found once the job is deleted."""

CODE_IN_POD, OUTPUTS_IN_POD = "/gpujob/code", "/gpujob/outputs"


def claim_of(job: GpuJob) -> str | None:
    """The claim that keeps the job's outputs, if they are kept."""
    outputs = job.spec.outputs
    return outputs.claim if outputs and not outputs.disabled else None


def is_for_outputs(claim: Object) -> bool:
    """Whether a PersistentVolumeClaim is one on which to look for the outputs of deleted jobs."""
    metadata = claim["metadata"]
    return metadata["name"] == DEFAULT_CLAIM or CLAIM_LABEL in metadata.get("labels", ())


def run_path(job: str, run: str) -> str:
    return f"{ROOT}/{job}/{run}"


def folder_of(job: GpuJob) -> Folder | None:
    """The folder of a stored job's current run. Its name is the job's id, a dash and the run's."""
    if not (claim := claim_of(job)):
        return None
    # A record in the history lacks parts of the spec, so its revision cannot be worked out again.
    revision = job.status.revision if is_record(job) and job.status else Job(job).revision
    if job.spec.dev:  # It keeps its folder when it gets other GPUs or another image.
        revision = "dev"
    run = f"{fingerprint(job.uid)[:8]}-{fingerprint(revision)[:6]}"
    return Folder(claim, run_path(job.name, run))


def inputs_from(
    name: str, job: GpuJob | None, sweep: Sequence[GpuJob | None]
) -> Iterator[AwaitedOutputs]:
    """Where a follower finds the outputs of the job and of the sweep that have this name."""
    if job and (folder := folder_of(job)):
        yield AwaitedOutputs(name, folder.claim, folder.path)
    if claim := next(filter(None, (claim_of(member) for member in sweep if member)), None):
        yield AwaitedOutputs(name, claim, sweep_size=len(sweep))
