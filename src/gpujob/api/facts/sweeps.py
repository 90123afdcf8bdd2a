"""What a job's labels and annotations say about its place in a sweep."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpujob.api.model import fingerprint
from gpujob.api.names import GROUP, PARAMETERS_ANNOTATION, SWEEP_LABEL
from gpujob.api.types.resource import GpuJob

_SIZE_ANNOTATION = f"{GROUP}/sweep-size"
_HASHES_ANNOTATION = f"{GROUP}/sweep-hashes"

METADATA = {
    "labels": (SWEEP_LABEL,),
    "annotations": (PARAMETERS_ANNOTATION, _SIZE_ANNOTATION, _HASHES_ANNOTATION),
}
"""The keys that make a job a member of a sweep."""


def as_member(
    job: GpuJob, sweep: str, size: int, values: Mapping[str, str], fields: Iterable[str] = ()
) -> GpuJob:
    """The job, recorded as one of `size` and as made by these values.

    The record holds while the command, the variables and the spec's other `fields` stay the same.
    """
    hashes = {field: _hash(job, field) for field in ("command", "env", *fields)}
    annotations = {
        PARAMETERS_ANNOTATION: msgspec.json.encode(values).decode(),
        _SIZE_ANNOTATION: str(size),
        _HASHES_ANNOTATION: msgspec.json.encode(hashes).decode(),
    }
    metadata = replace(
        job.metadata,
        labels=job.metadata.labels | {SWEEP_LABEL: sweep},
        annotations=job.metadata.annotations | annotations,
    )
    return replace(job, metadata=metadata)


def outside_its_sweep(job: GpuJob) -> GpuJob:
    """The job without the labels and annotations that make it a member."""
    kept = {
        kind: {key: value for key, value in getattr(job.metadata, kind).items() if key not in keys}
        for kind, keys in METADATA.items()
    }
    return replace(job, metadata=replace(job.metadata, **kept))


def size(job: GpuJob) -> int | None:
    """How many jobs its sweep was made with. Earlier releases did not record that."""
    with suppress(KeyError, ValueError):
        return int(job.metadata.annotations[_SIZE_ANNOTATION])
    return None


def parameters(job: GpuJob) -> dict[str, str]:
    """The job's values in its sweep, or none if an edit may have made them untrue."""
    hashes = _mapping(job, _HASHES_ANNOTATION)
    is_edited = any(_hash(job, field) != recorded for field, recorded in hashes.items())
    return {} if is_edited else _mapping(job, PARAMETERS_ANNOTATION)


def loses_parameters(old: GpuJob, new: GpuJob) -> bool:
    """Whether `old` has values from a sweep that may be untrue of `new`, which was made from it."""
    fields = ("command", "env", *_mapping(old, _HASHES_ANNOTATION))
    is_edited = not parameters(old) or any(_hash(old, f) != _hash(new, f) for f in fields)
    return PARAMETERS_ANNOTATION in old.metadata.annotations and is_edited


def _hash(job: GpuJob, field: str) -> str:
    """A hash of one field of the spec, by which a later edit of it is noticed."""
    if field == "env":  # Without those from Secrets, whose names change with every token.
        return fingerprint({v["name"]: v["value"] for v in job.spec.env if v.get("value")})
    return fingerprint(getattr(job.spec, field, None))


def _mapping(job: GpuJob, annotation: str) -> dict[str, str]:
    with suppress(KeyError, msgspec.DecodeError):  # Anyone may edit an annotation.
        return msgspec.json.decode(job.metadata.annotations[annotation], type=dict[str, str])
    return {}
