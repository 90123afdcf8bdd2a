"""A namespace's history of jobs: what a record keeps, and the ConfigMaps that hold the records.

A record is the job itself, cut down, so every report can read it as it reads a job. Records are
appended to numbered pages. Page `n` is the ConfigMap `gpujob-history-<n % MOST_PAGES>`, so starting
a page drops the oldest in the same write, and the store cannot grow past that many.
"""

import base64
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Self

import msgspec
from msgspec.structs import replace

from gpujob.api.facts import sweeps
from gpujob.api.job import main_container
from gpujob.api.model import Model, Object, shortened
from gpujob.api.names import GROUP, PARAMETERS_ANNOTATION, USER_ANNOTATION
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec, TaskSpec
from gpujob.api.types.status import Status
from gpujob.api.types.uploads import Dev

LABEL = f"{GROUP}/history"
"""Every page has this label, and its `Index` in the annotation of the same name."""
DELETED_ANNOTATION = f"{GROUP}/deleted"
"""Marks a record, which a report might otherwise take for a job that still exists."""

MOST_PAGES = 41
PAGE_RECORDS = 500
PAGE_BYTES = 900_000  # Before compression, so a page always fits a ConfigMap's 1 MiB.

_DATA_KEY = "records.jsonl.gz"
_GZIP = 31  # The `wbits` with which zlib reads and writes that format.
_MOST_ENTRIES = 64  # Of the labels, of the parameters, and of a command's words.
_LONGEST_TEXT = 256
_LONGEST_EXCEPTION = 1024

_decode_record = msgspec.json.Decoder(GpuJob).decode


class Dropped(Model, frozen=True):
    """The oldest records, which have made room for newer ones."""

    records: int
    until: datetime
    """When the newest of them was made."""


class Index(Model, frozen=True):
    """What a page holds. It is in the page's metadata, so one short list reads them all."""

    number: int
    until: datetime
    """When the page's newest record was made."""
    ids: tuple[str, ...] = ()
    """For each record in turn, the id of the milestone that it was made for."""
    unsent: tuple[str, ...] = ()
    """The ids whose message has not been delivered yet."""
    dropped: Dropped | None = None
    """All that the history had dropped when this page was started."""


class _ConfigMap(Model, frozen=True):
    metadata: Metadata
    binary_data: dict[str, bytes] = msgspec.field(default_factory=dict)


class Page(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    index: Index
    packed: bytes
    """Empty if only the ConfigMap's metadata was read."""

    @classmethod
    def read(cls, data: bytes | msgspec.Raw) -> Self:
        """Decode a page's ConfigMap. Raises `msgspec.DecodeError` for any other."""
        found = msgspec.json.decode(data, type=_ConfigMap)
        meta = found.metadata
        index = msgspec.json.decode(meta.annotations.get(LABEL, ""), type=Index)
        packed = found.binary_data.get(_DATA_KEY, b"")
        return cls(meta.namespace, meta.name, meta.uid, meta.resource_version, index, packed)

    def lines(self) -> list[bytes]:
        """The records as JSON, oldest first. There are none if the data has been spoiled."""
        with suppress(zlib.error):
            return zlib.decompressobj(_GZIP).decompress(self.packed, PAGE_BYTES).splitlines()
        return []


def oldest_first(config_maps: Iterable[bytes | msgspec.Raw]) -> list[Page]:
    """The pages among these ConfigMaps, in the order in which they were started."""
    pages = []
    for data in config_maps:
        with suppress(msgspec.DecodeError):
            page = Page.read(data)
            pages += [page] if page.name == page_name(page.index.number) else []
    return sorted(pages, key=lambda page: page.index.number)


def read_record(line: bytes) -> GpuJob | None:
    """Decode a line of a page, or return None if this version of gpujob cannot."""
    with suppress(msgspec.DecodeError):
        return _decode_record(line)
    return None


def page_name(number: int) -> str:
    return f"gpujob-history-{number % MOST_PAGES}"


def page_manifest(index: Index, lines: Sequence[bytes] | None = None) -> Object:
    """A page's ConfigMap. With no `lines` it is a patch that changes only the index."""
    metadata = {
        "name": page_name(index.number),
        "labels": {LABEL: "page"},
        "annotations": {LABEL: msgspec.json.encode(index).decode()},
    }
    manifest: Object = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    if lines is not None:
        packed = zlib.compress(b"\n".join(lines) + b"\n", 1, _GZIP)
        manifest["binaryData"] = {_DATA_KEY: base64.b64encode(packed).decode()}
    return manifest


def is_record(job: GpuJob) -> bool:
    """Whether this came from the history, and the job itself has been deleted."""
    return DELETED_ANNOTATION in job.metadata.annotations


def record_of(job: GpuJob) -> GpuJob:
    """What the history keeps of a job. It has no variable and no line of a log."""
    meta, spec = job.metadata, job.spec
    annotations = {DELETED_ANNOTATION: "true"}
    if user := meta.annotations.get(USER_ANNOTATION):
        annotations[USER_ANNOTATION] = shortened(user, _LONGEST_TEXT)
    if parameters := sweeps.parameters(job):
        annotations[PARAMETERS_ANNOTATION] = msgspec.json.encode(_first(parameters)).decode()
    metadata = Metadata(
        name=meta.name,
        namespace=meta.namespace,
        uid=meta.uid,
        creation_timestamp=meta.creation_timestamp,
        labels=_first(meta.labels),
        annotations=annotations,
    )
    kept = Spec(
        image=spec.image and shortened(spec.image, _LONGEST_TEXT),
        command=_words(spec.command),
        gpus=spec.gpus,
        replicas=spec.replicas,
        tasks=tuple(_task(task, has_command=not n) for n, task in enumerate(spec.tasks)),
        plugins=dict.fromkeys(spec.plugins, ()),
        code=spec.code,
        outputs=spec.outputs,
        dev=spec.dev and Dev(),
        notify=spec.notify,
        ttl_seconds_after_finished=spec.ttl_seconds_after_finished,
        run=spec.run,
    )
    return GpuJob(metadata=metadata, spec=kept, status=job.status and _status(job.status))


def _status(status: Status) -> Status:
    failures = (
        replace(f, message="", hang=None, exception=shortened(f.exception, _LONGEST_EXCEPTION))
        for f in status.failures[-1:]
    )
    no_indexes = dict.fromkeys(("succeeded_indexes", "failed_indexes", "created_indexes"), "")
    return Status(
        status.phase,
        status.attempt,
        status.retry_count,
        status.disruption_count,
        status.gpus,
        observed_generation=0,
        reason=status.reason,
        message=status.message,
        cause=status.cause,
        conditions=tuple(c for c in status.conditions if c.type == "Suspended"),
        start_time=status.start_time,
        running_time=status.running_time,
        completion_time=status.completion_time,
        tasks=tuple(
            replace(task, pending=0, running=0, replacing_indexes="", **no_indexes)
            for task in status.tasks
        ),
        failures=tuple(failures),
        attempts=status.attempts,
        seconds_run=status.seconds_run,
        gpu_seconds=status.gpu_seconds,
        revision=status.revision,
        snapshot=status.snapshot,
        hold=status.hold,
    )


def _task(task: TaskSpec, *, has_command: bool) -> TaskSpec:
    """A task's name, size and image. Only a job's first task keeps its command."""
    main = main_container(task.template)
    container: Object = {
        k: shortened(str(main.get(k, "")), _LONGEST_TEXT) for k in ("name", "image")
    }
    if has_command:
        container["command"] = _words([*(main.get("command") or ()), *(main.get("args") or ())])
    template = {"spec": {"containers": [container]}}
    return TaskSpec(name=task.name, template=template, replicas=task.replicas)


def _words(command: Sequence[str]) -> tuple[str, ...]:
    words = [shortened(str(word), _LONGEST_TEXT) for word in command[:_MOST_ENTRIES]]
    return (*words, "...") if len(command) > _MOST_ENTRIES else tuple(words)


def _first(values: dict[str, str]) -> dict[str, str]:
    entries = [*values.items()][:_MOST_ENTRIES]
    return {shortened(k, 2 * _LONGEST_TEXT): shortened(v, _LONGEST_TEXT) for k, v in entries}
