"""Gives pods what Kubernetes' Job controller would: their Job's name, and their index in it."""

from gpujob.api.draft import PodDraft
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import set_env
from gpujob.plugins.options import Options

_PREFIX = "batch.kubernetes.io/"


class BatchOptions(Options, frozen=True):
    indexed: bool = False


class Batch(BuiltIn):
    options: BatchOptions
    stage = 2

    def edit(self, pod: PodDraft) -> None:
        join_job(pod, self.job.name, pod.index if self.options.indexed else None)


def join_job(pod: PodDraft, job: str, index: int | None) -> None:
    """Make a pod look like one of the batch Job of this name."""
    pod.labels["job-name"] = pod.labels[f"{_PREFIX}job-name"] = job
    if index is not None:
        key = f"{_PREFIX}job-completion-index"
        pod.labels[key] = pod.annotations[key] = str(index)
        pod.spec["hostname"] = f"{job}-{index}"
        set_env(pod.all_containers, {"JOB_COMPLETION_INDEX": index}, override=False)
