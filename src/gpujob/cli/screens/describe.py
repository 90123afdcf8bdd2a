"""One job in full: what it is, its attempts, its ranks and its failures."""

import shlex
from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.gpu_time import account
from gpujob.cli.screens.grid import rank_grid
from gpujob.cli.screens.jobs import time_run
from gpujob.cli.screens.layout import GAP, Width, beside, cut, less, phase_text, plain, wrap
from gpujob.cli.screens.timeline import timeline
from gpujob.cli.screens.usage import hours
from gpujob.sdk import Job, format_failure
from gpujob.sdk.insight import Description, count, duration, some, summary_of

_MARGIN = len("Namespace") + GAP
_WIDTH_IN_A_PIPE = 80  # Of the drawings, which must have one.
_WIDEST = 120
_MOST_TASKS = 4
_NOT_ATOMIC = "Not atomic: if only some pods are placed, it gives them back"


def describe_screen(descriptions: Sequence[Description], width: Width) -> Iterator[Text]:
    for position, description in enumerate(descriptions):
        if position:
            yield from (Text(), Text())
        yield from _job(description, width)


def _job(description: Description, width: Width) -> Iterator[Text]:
    stored = description.job
    status = stored.status
    yield Text.assemble(
        plain(stored.name, "bold"),
        "  ",
        phase_text(status.phase if status else None, stored.suspended),
    )
    for label, text in _fields(description):
        if text:
            lines = wrap(text, less(width, _MARGIN), most=4)
            yield from beside(plain(label, "dim"), lines, _MARGIN)
    canvas = min(width or _WIDTH_IN_A_PIPE, _WIDEST)
    sections = {
        "Attempts": list(timeline(description.attempts, canvas - GAP)),
        "GPU time": list(account(description.gpu_time, canvas - GAP)),
        "Ranks": list(rank_grid(description.ranks, canvas - GAP)),
        "Failures": list(_failures(description, less(width, GAP))),
    }
    for title, lines in sections.items():
        if lines:
            yield from (Text(), Text(title, "bold"))
            yield from beside(Text(), lines, GAP)


def _fields(description: Description) -> Iterator[tuple[str, str]]:
    stored, time = description.job, description.gpu_time
    job, spec, status = Job(stored), stored.spec, stored.status
    row = summary_of(stored)
    yield "Message", row.message
    yield "Namespace", stored.namespace
    if created := stored.metadata.creation_timestamp:
        yield "Created", f"{created:%Y-%m-%d %H:%M} UTC, {duration(description.time - created)} ago"
    if row.ended:
        yield (
            "Ended",
            f"{row.ended:%Y-%m-%d %H:%M} UTC, {duration(description.time - row.ended)} ago",
        )
    yield "Ran", time_run(row, description.time)
    yield "User", row.user
    yield "Commit", row.commit + (", dirty: with uncommitted changes" if row.dirty else "")
    yield "Snapshot", row.snapshot
    yield "Notify", spec.notify or ""
    yield "Labels", " ".join(f"{key}={value}" for key, value in stored.metadata.labels.items())
    containers = [c for task in job.tasks.values() for c in task.template["spec"]["containers"]]
    yield "Image", some(list(dict.fromkeys(c.get("image", "") for c in containers)))
    yield "Command", shlex.join(word.replace("$$", "$") for word in spec.command)  # As run.
    yield "Plugins", ", ".join(spec.plugins)
    yield "Size", _size(job)
    yield "Spares", _spares(job)
    yield "Nodes", some(description.nodes)
    yield "Queue", spec.queue or ""
    limits = {
        f"stalls after {spec.stall_timeout} of silence": spec.stall_timeout,
        f"deadline of {spec.active_deadline_seconds} s": spec.active_deadline_seconds,
    }
    yield "Limits", ", ".join(text for text, value in limits.items() if value)
    if not status:
        return
    if job.max_retry or status.disruption_count:
        disruptions = count(status.disruption_count, "disruption")
        yield "Restarts", f"{status.retry_count} of {job.max_retry} retries, {disruptions}"
    if time.total:
        yield "GPU-hours", hours(time.total)
    for condition in status.conditions:
        if condition.type == "AtomicPlacement":
            yield "Gang", condition.message if condition.status == "True" else _NOT_ATOMIC
    yield from (("Warning", text) for text in description.warnings)


def _size(job: Job) -> str:
    def pods(task: str) -> str:
        name = "" if len(job.tasks) == 1 else f"{task} "
        each = f" of {count(gpus, 'GPU')}" if (gpus := job.gpus_per_pod[task]) else ""
        return count(job.tasks[task].replicas, f"{name}pod") + each

    total = f", {count(job.gpus, 'GPU')} in all" if job.gpus and job.replicas > 1 else ""
    return some([pods(task) for task in job.tasks], _MOST_TASKS) + total


def _spares(job: Job) -> str:
    spares = job.stored.status.spares if job.stored.status else None
    if not spares:
        return ""
    counts = "" if spares.fallback else f"{spares.running} running, {spares.warm} warm"
    return ". ".join(filter(None, [counts, spares.message]))


def _failures(description: Description, width: Width) -> Iterator[Text]:
    status = description.job.status
    failures = status.failures if status else ()
    ages = [f"{duration(description.time - failure.time)} ago" for failure in failures]
    indent = max(map(len, ages), default=0) + GAP
    room = less(width, indent)
    for when, failure in zip(ages, failures, strict=True):
        first, *rest = format_failure(failure, last_lines=0).split("\n")
        lines = wrap(first.removeprefix("First cause: "), room)
        lines += [cut(plain(line.strip(), "red"), room) for line in rest]
        yield from beside(plain(when, "dim"), lines, indent)
