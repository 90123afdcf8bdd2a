"""From one document to a job, or to all of its mistakes."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.document import Path, parse_job
from gpujob.api.validation.metadata import with_example_name
from gpujob.convert import Conversion, Find, converter_for, find_nothing, kinds_in_words
from gpujob.files.limits import MAX_JOB_BYTES, MIB
from gpujob.manifests import JobManifests

_ESSENTIAL = ((), ("apiVersion",), ("spec",))
_TEMPLATE_DEPTH = len(("spec", "tasks", 0, "template"))


def load(document: Object, find: Find = find_nothing) -> tuple[GpuJob, Object, list[Mistake]]:
    """The job, what to submit for it, and warnings. Raises `InvalidJob`."""
    text = msgspec.json.encode({**document, "status": None})
    if len(text) > MAX_JOB_BYTES:
        message = f"the job is larger than the API server's limit of {MAX_JOB_BYTES // MIB} MiB"
        raise InvalidJob(Mistake((), message))
    try:
        job, conversion = _parse(document, find)
    except InvalidJob as invalid:
        # JSON, unlike deepcopy, gives each use of an anchor a copy of its own.
        hidden = _mistakes_hidden_by(invalid.mistakes, msgspec.json.decode(text), find)
        raise InvalidJob(*invalid.mistakes, *hidden) from None
    mistakes, warnings = _check_manifests(job, conversion)
    if mistakes:
        raise InvalidJob(*mistakes)
    return job, conversion.document, conversion.warnings + warnings


def _parse(document: Object, find: Find) -> tuple[GpuJob, Conversion]:
    if not (converter := converter_for(document)):
        raise InvalidJob(Mistake((), f"apiVersion and kind must name a {kinds_in_words()}"))
    conversion = converter.convert(document, find)
    try:
        return parse_job(conversion.document), conversion
    except InvalidJob as invalid:
        raise InvalidJob(*map(conversion.in_original, invalid.mistakes)) from None


def _check_manifests(job: GpuJob, conversion: Conversion) -> tuple[list[Mistake], list[Mistake]]:
    manifests, trace = JobManifests(with_example_name(job)), conversion.in_original
    return list(map(trace, manifests.mistakes)), list(map(trace, manifests.warnings))


def _mistakes_hidden_by(mistakes: Sequence[Mistake], document: Object, find: Find) -> list[Mistake]:
    """Find the mistakes that only the plugins see, in a job that has others.

    Plugins judge only a valid job, so they are shown what is left without the faulty fields.
    """
    lost: list[Path] = []
    while True:
        holders, fields = zip(*(_field_at(document, m.path) for m in mistakes), strict=True)
        if any(path in _ESSENTIAL for path in fields):
            return []
        for holder, path in zip(holders, fields, strict=True):
            holder.pop(path[-1], None)
        # Note the parts that have lost a field, which may make its neighbours in a pod template
        # look wrong.
        lost += [
            path[:_TEMPLATE_DEPTH]
            for path, mistake in zip(fields, mistakes, strict=True)
            if not mistake.is_unknown_field
        ]
        try:
            late, _ = _check_manifests(*_parse(document, find))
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
        elif not (isinstance(value, list) and step in range(len(value))):
            break
        value = value[step]
    return holder, path[:length]
