"""Which pods get gpujob's Python hook, through which stalls and stops find the ranks.

The hook needs the bootstrap in front of the command. A job that never asked for that must not fail
for it, so the command has to show that the image has a Python or a shell.
"""

import re
from collections.abc import Sequence
from enum import StrEnum

from gpujob.api import names
from gpujob.api.facts.supervision import asks_for_in_place
from gpujob.api.job import Job
from gpujob.api.types.status import Status
from gpujob.api.types.stop import NOTHING_TO_SAVE
from gpujob.inpod.supervisor.protocol import PYTHON

_DEFAULT_GRACE = 30  # Kubernetes' own.
_GRACE_AFTER_A_FAILURE = 30
_SHELL = re.compile(r"(ba|da|a)?sh")
_PYTHON_LAUNCHERS = ("torchrun", "accelerate", "accelerate-launch", "deepspeed", "fabric")
# Programs that run another, and whose images have a shell. Some bring their own Python.
_WRAPPER = re.compile(
    r"uv|poetry|pdm|pipenv|conda|(micro)?mamba|pixi|make|env|timeout|nohup|nice|stdbuf|numactl"
)


class NoHook(StrEnum):
    NOT_ASKED = "NotAsked"
    TURNED_OFF = "TurnedOff"
    NO_COMMAND = "NoCommand"
    UNKNOWN_PROGRAM = "UnknownProgram"


def why_no_hook(job: Job, task: str) -> NoHook | None:
    """Why the task's pods do not get the hook, or None if they do."""
    spec, wish = job.spec, job.stored.metadata.annotations.get(names.STACKS_ANNOTATION)
    if not (command := job.main_container(task).get("command")):
        return NoHook.NO_COMMAND
    if spec.stop or wish == "true":
        return None
    if wish == "false":
        return NoHook.TURNED_OFF
    if not ("pytorch" in spec.plugins or spec.stall_timeout or spec.recovery or spec.code):
        return NoHook.NOT_ASKED
    needs_a_shell = spec.code or spec.setup or asks_for_in_place(job)
    return None if needs_a_shell or interpreter(command) else NoHook.UNKNOWN_PROGRAM


def has_hook(job: Job) -> bool:
    return not all(why_no_hook(job, task) for task in job.tasks)


def grace_period(job: Job, task: str) -> int:
    """The seconds that the task's pods have to stop: from `spec.stop`, or else the template."""
    if job.spec.stop and job.spec.stop.grace_seconds is not None:
        return job.spec.stop.grace_seconds
    pod = job.tasks[task].template["spec"]
    return int(max(0, pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE)))


def cut_grace(job: Job, status: Status) -> int | None:
    """The shorter grace period, if any, for pods that are deleted after a crash or a stall.

    A rank that waits for a dead peer runs no handler, and would sit a long one out.
    """
    grace = job.spec.stop.grace_seconds if job.spec.stop else None
    is_unplanned = status.cause and status.cause.reason in NOTHING_TO_SAVE
    return min(grace, _GRACE_AFTER_A_FAILURE) if grace and is_unplanned else None


def reports_stalls(job: Job, task: str) -> bool:
    """Whether the task's pods can tell the controller if their ranks advance, and where."""
    return bool(job.spec.stall_timeout and not why_no_hook(job, task))


def interpreter(command: Sequence[str]) -> str | None:
    """A Python or a shell that the image must have, to be able to run this."""
    name = command[0].rpartition("/")[2]
    if PYTHON.fullmatch(name) or _SHELL.fullmatch(name):
        return command[0]
    if command[0] in _PYTHON_LAUNCHERS or name.endswith(".py"):
        return "python3"
    runs_python = _WRAPPER.fullmatch(name) or any(
        is_python(word) or word.rpartition("/")[2] in _PYTHON_LAUNCHERS for word in command
    )
    return "sh" if runs_python or name.endswith(".sh") else None


def is_python(program: str) -> bool:
    return bool(PYTHON.fullmatch(program.rpartition("/")[2]))
