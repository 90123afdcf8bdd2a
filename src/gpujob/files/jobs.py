"""From one document to a job, or to all of its mistakes."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gpujob.api.metadata import with_example_name
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.resource import GpuJob
from gpujob.api.validation import Path, as_submitted, parse_job
from gpujob.convert import volcano
from gpujob.files.limits import MAX_JOB_BYTES, MIB
from gpujob.manifests import JobManifests

_ESSENTIAL = ((), ("apiVersion",), ("spec",))
_TEMPLATE_DEPTH = len(("spec", "tasks", 0, "template"))


def load(document: Object) -> tuple[GpuJob, Object, list[Mistake]]:
    """The job, what to submit for it, and warnings. Raises `InvalidJob`."""
    text = msgspec.json.encode({**document, "status": None})
    if len(text) > MAX_JOB_BYTES:
        message = f"the job is larger than the API server's limit of {MAX_JOB_BYTES // MIB} MiB"
        raise InvalidJob(Mistake((), message))
    try:
        job, submitted, warnings = _parse(document)
    except InvalidJob as invalid:
        # JSON, unlike deepcopy, gives each use of an anchor a copy of its own.
        hidden = _hidden_by(invalid.mistakes, msgspec.json.decode(text))
        raise InvalidJob(*invalid.mistakes, *hidden) from None
    manifests = JobManifests(with_example_name(job))
    if manifests.mistakes:
        raise InvalidJob(*manifests.mistakes)
    return job, submitted, warnings + manifests.warnings


def _parse(document: Object) -> tuple[GpuJob, Object, list[Mistake]]:
    if document["apiVersion"] == volcano.API_VERSION:
        conversion = volcano.convert(document)
        submitted, warnings = conversion.document, conversion.warnings
    else:
        submitted, warnings = as_submitted(document), []
    return parse_job(submitted), submitted, warnings


def _hidden_by(mistakes: Sequence[Mistake], document: Object) -> list[Mistake]:
    """Plugins judge only a valid job, so they are shown what is left without the faulty fields."""
    lost: list[Path] = []
    while True:
        holders, fields = zip(*(_field_at(document, m.path) for m in mistakes), strict=True)
        if any(path in _ESSENTIAL for path in fields):
            return []
        for holder, path in zip(holders, fields, strict=True):
            holder.pop(path[-1], None)
        # A field that is missing now may make its neighbours in a pod template look wrong.
        lost += [
            path[:_TEMPLATE_DEPTH]
            for path, mistake in zip(fields, mistakes, strict=True)
            if not mistake.message.startswith("unknown field")
        ]
        try:
            late = JobManifests(with_example_name(_parse(document)[0])).mistakes
        except InvalidJob as invalid:
            mistakes = invalid.mistakes
        else:
            return [m for m in late if all(m.path[: len(path)] != path for path in lost)]


def _field_at(document: Object, path: Path) -> tuple[Object, Path]:
    """The innermost named field on a path that exists, and the mapping that holds it."""
    holder, length = document, 0
    value: Any = document
    for depth, step in enumerate(path, 1):
        if isinstance(value, dict) and step in value:
            holder, length = value, depth
        elif not isinstance(value, list):
            break
        value = value[step]
    return holder, path[:length]
