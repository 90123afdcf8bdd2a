"""`spec.idleTimeout`: which jobs can tell that they are unused, and how their pods say so.

`inpod/idle.sh` is the pod's end.
"""

import math
import re
from enum import StrEnum

from gpujob.api.job import Job
from gpujob.api.types.spec import Spec
from gpujob.api.units import parse_duration

IDLE_ANSWER = re.compile(r'\[gpujob\] \{"idleCheck":(\d{1,18}),"unusedSeconds":(\d{1,9})\}')


class Unwatched(StrEnum):
    """Why gpujob cannot tell whether a job is idle."""

    NO_COMMAND = "NoCommand"
    SEVERAL_CONTAINERS = "SeveralContainers"
    SHARED_PROCESSES = "SharedProcesses"


def idle_seconds(spec: Spec) -> int:
    """The timeout. 0 means that the job is never suspended for it."""
    return math.ceil(parse_duration(spec.idle_timeout or "0").total_seconds())


def why_unwatched(job: Job) -> Unwatched | None:
    for name, task in job.tasks.items():
        pod = task.template["spec"]
        if not job.main_container(name).get("command"):
            return Unwatched.NO_COMMAND
        sidecars = (each.get("restartPolicy") == "Always" for each in pod.get("initContainers", ()))
        if len(pod["containers"]) > 1 or any(sidecars):
            return Unwatched.SEVERAL_CONTAINERS
        if pod.get("hostPID") or pod.get("shareProcessNamespace"):
            return Unwatched.SHARED_PROCESSES
    return None


def watches_idleness(job: Job) -> bool:
    return bool(idle_seconds(job.spec)) and not why_unwatched(job)


def question(number: int, spec: Spec) -> str:
    return f"{number} {idle_seconds(spec)}"


def unused_seconds(log: str, number: int) -> int | None:
    """A pod's latest answer to that question, if the text holds one."""
    answers = [int(seconds) for asked, seconds in IDLE_ANSWER.findall(log) if int(asked) == number]
    return answers[-1] if answers else None
