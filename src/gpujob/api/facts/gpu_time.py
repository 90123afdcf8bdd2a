"""GPU time, and where it went. A pod holds its GPUs from its start on a node until it ends."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from gpujob.api.facts.phases import attempt_start
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.progress.steps import Steps, steps_in
from gpujob.api.reasons.cause import CauseReason, loses_work
from gpujob.api.types.gpu_seconds import EndedAttempt, Furthest, GpuSeconds
from gpujob.api.types.status import Status

# How long after its last step a failing attempt counts as being noticed and stopped. Any longer,
# and it may as well have been evaluating as hanging.
_SECONDS_TO_NOTICE = 60
# The most seconds that an attempt whose log shows no step can have spent only on starting. A longer
# one may have trained, in lines that were rotated away.
_LONGEST_START = 1800
_MOST_LOGGERS = 3
_ROUNDED_OFF = timedelta(seconds=0.5)  # On average, from a time of Kubernetes'.

Found = Steps | Literal["none", "unread"]
ReadLog = Callable[[str, str, str, datetime], Awaitable[list[bytes]]]
"""Gives the parts of a log by namespace, pod, container and start, or none if it cannot."""


def gpu_seconds(job: Job, status: Status, task: str, pod: Pod | None, now: datetime) -> float:
    """The GPU-seconds that one pod of the task has held in this attempt.

    With no record of the pod, it is taken to have run since the attempt's `running_time`.
    """
    if not (start := pod.started if pod else status.running_time):
        return 0
    start += _ROUNDED_OFF
    # A pod that restarts in place was there in earlier attempts, which have counted that time.
    start = max(start, (status.gpu_seconds and status.gpu_seconds.counted_until) or start)
    end = pod.ended + _ROUNDED_OFF if pod and pod.has_ended and pod.ended else now
    return job.gpus_held.get(task, 0) * max(0, (end - start).total_seconds())


def as_ended(job: Job, status: Status, seconds: int, now: datetime, reason: str) -> EndedAttempt:
    """The status's attempt, if it ended now for this reason, or with none was still going on."""
    earlier = [a for a in status.attempts if status.first_attempt <= a.attempt < status.attempt]
    stall = job.spec.stall.total_seconds()
    return EndedAttempt(
        status.attempt,
        status.first_attempt,
        attempt_start(job.stored, status, now),
        now,
        round(sum(job.gpus_held[name] * task.replicas for name, task in job.tasks.items())) or 1,
        seconds,
        follows_fault=any(loses_work(past.reason) for past in earlier[-1:]),
        is_fault=bool(reason) and loses_work(reason),
        stall_seconds=round(stall) if reason == CauseReason.STALLED else 0,
    )


def likely_loggers(job: Job, pods: Iterable[Pod], ended: EndedAttempt) -> list[Pod | None]:
    """The pods in whose logs to look for an attempt's steps: each task's first, and the last.

    One that has gone, or whose log is private, is None.
    """
    tasks = [task for task in job.tasks.values() if task.replicas]
    places = [(task.name, 0) for task in tasks[:_MOST_LOGGERS]]
    places += [(task.name, task.replicas - 1) for task in tasks[-1:]]
    readable = {
        (pod.task, pod.index): pod
        for pod in pods
        if (pod.task, pod.index) in places and pod.owner and pod.owner.uid == job.uid
        if pod.has_log and pod.attempt >= ended.attempt and pod.created <= ended.end_time
        if not (pod.spare or is_log_private(job, pod.task))
    }
    return [*map(readable.get, dict.fromkeys(places))]


async def find_steps(
    job: Job, loggers: list[Pod | None], ended: EndedAttempt, read: ReadLog
) -> Found:
    """The steps in the first log that has any."""
    logs: list[list[bytes]] = []
    for pod in loggers:
        main = job.main_container(pod.task)["name"] if pod else ""
        logs.append(await read(job.namespace, pod.name, main, ended.start_time) if pod else [])
        # Count from the pod's start, or time in a queue would pass for lines that the node has
        # rotated away.
        start = max(ended.start_time, (pod and pod.started) or ended.start_time)
        if steps := steps_in(logs[-1], ended.attempt, start, ended.end_time):
            return steps
    return "none" if logs and all(logs) else "unread"


def with_split(time: GpuSeconds, ended: EndedAttempt, found: Found) -> GpuSeconds:
    """Add an attempt's time to the parts that its steps show. The rest stays unknown."""
    steps = None if isinstance(found, str) else found
    furthest = time.furthest if time.furthest and time.furthest.run == ended.run else None
    if steps and furthest and furthest.total != steps.total:
        furthest = None  # It counts something else now.
    seconds = _parts(ended, steps, furthest) if steps else [("hangs", float(ended.stall_seconds))]
    if found == "none" and ended.is_fault and ended.seconds <= _LONGEST_START * ended.gpus:
        # An attempt with no steps was only starting if other attempts do log steps, since a script
        # may train and log nothing. Until one does, its time is kept as "stepless".
        seconds.append(("recovery" if furthest else "stepless", ended.seconds / ended.gpus))
    parts, left = Counter[str](), ended.seconds
    for name, length in seconds:  # Not all pods need have run throughout, so the first ones win.
        share = round(min(max(length * ended.gpus, 0), left))
        parts[name], left = parts[name] + share, left - share
    if steps:
        parts.update(startup=time.stepless, stepless=-time.stepless)
        reached = max(round(min(steps.last, 2**62)), furthest.step if furthest else 0)
        time = replace(time, furthest=Furthest(ended.run, reached, steps.total))
    del parts["unknown"]
    time = replace(time, **{name: getattr(time, name) + share for name, share in parts.items()})
    return replace(time, lost=time.repeated + time.recovery + time.hangs)


def _parts(ended: EndedAttempt, steps: Steps, furthest: Furthest | None) -> list[tuple[str, float]]:
    """The parts of an attempt, each with its length in seconds."""
    stepping = (steps.ended - steps.began).total_seconds()
    pace, reached = stepping / (steps.last - steps.first), furthest.step if furthest else 0
    repeated = pace * max(0, min(reached, steps.last) - steps.first)
    after = max(0, (ended.end_time - steps.ended).total_seconds())
    # Half an interval's steps, on average, were made after the last line.
    unlogged = min(after, steps.interval / 2)
    if ended.stall_seconds:
        end = [("repeated", unlogged), ("hangs", after - unlogged)]
    elif ended.is_fault:
        end = [("repeated", unlogged), ("recovery", min(after - unlogged, _SECONDS_TO_NOTICE))]
    else:
        end = [("useful", min(after, steps.interval))]
    end.append(("unknown", after - sum(length for _, length in end)))
    if steps.is_cut:
        start = [("useful", pace * (steps.first - reached))]  # These were made, in lines now gone.
    else:
        start = [("recovery" if ended.follows_fault else "startup", ended.seconds / ended.gpus)]
    return [("useful", stepping - repeated), ("repeated", repeated), *end, *start]
