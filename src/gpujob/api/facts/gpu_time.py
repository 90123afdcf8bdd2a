"""GPU time: a pod holds its GPUs from the moment that its node starts it until it ends."""

from datetime import datetime

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Status


def gpu_seconds(job: Job, status: Status, task: str, pod: Pod | None, now: datetime) -> int:
    """The GPU-seconds that one pod of the task has held so far.

    With no record of the pod, it is taken to have run since the attempt's `running_time`.
    """
    start = pod.started if pod else status.running_time
    end = pod.ended if pod and pod.has_ended and pod.ended else now
    seconds = max(0, round((end - start).total_seconds())) if start else 0
    return round(job.gpus_held.get(task, 0) * seconds)
