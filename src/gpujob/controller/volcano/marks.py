"""The labels and annotations that Volcano puts on a pod."""

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.names import PARTITION_LABEL
from gpujob.api.types.status import Status

PREFIX = "volcano.sh/"
FORWARDING = f"{PREFIX}job-forwarding"


def mark(job: Job, status: Status, pod: PodDraft) -> None:
    identity = {
        "job-name": job.name,
        "task-spec": pod.task.name,
        "task-index": str(pod.index),
        "queue-name": job.spec.queue or "default",
    }
    labels = identity | {"job-namespace": job.namespace}
    if PARTITION_LABEL in pod.labels:
        labels["partition-id"] = pod.labels[PARTITION_LABEL]
    annotations = identity | {
        "job-version": str(status.attempt),
        "job-retry-count": str(status.retry_count),
        "template-uid": f"{job.name}-{pod.task.name}",
    }
    pod.labels.update({PREFIX + key: value for key, value in labels.items()})
    pod.annotations.update({PREFIX + key: value for key, value in annotations.items()})
    if job.stored.metadata.annotations.get(FORWARDING) == "true":
        pod.labels[FORWARDING] = pod.annotations[FORWARDING] = "true"
