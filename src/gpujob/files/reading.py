"""Reads the jobs in files, and keeps going after a mistake so as to report them all."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.resource import GpuJob
from gpujob.api.validation import Path
from gpujob.files import jobs, kinds
from gpujob.files.errors import FileError, Unreadable, located
from gpujob.files.sources import STANDARD_INPUT, files_in, read_text
from gpujob.files.tree import Node, documents


@dataclass(frozen=True)
class LoadedJob:
    job: GpuJob
    document: Object
    """A GpuJob that is ready to be created: no status, and no metadata that a server set."""
    warnings: list[str]
    """The first job also has those about objects that were skipped."""


def read_jobs(sources: Sequence[str | os.PathLike[str]]) -> list[LoadedJob]:
    """The jobs in files, folders and `-`, standard input: at least one. Raises `FileError`."""
    names = [os.fspath(source) for source in sources]
    reader = _Reader()
    for name in names:
        reader.read(name)
    if reader.mistakes:
        raise FileError("\n".join(reader.mistakes))
    if not reader.jobs:
        nothing = located(", ".join(map(_shown, names)), None, "no GpuJob or Volcano Job found")
        raise FileError("\n".join([*reader.skipped, nothing]))
    reader.jobs[0].warnings[:0] = reader.skipped
    return reader.jobs


def _shown(file: str) -> str:
    return "<stdin>" if file == STANDARD_INPUT else file


class _Reader:
    def __init__(self) -> None:
        self.jobs: list[LoadedJob] = []
        self.mistakes: list[str] = []
        self.skipped: list[str] = []
        self._places: dict[tuple[str, str], str] = {}  # Where each namespace and name was first.

    def read(self, source: str) -> None:
        try:
            files = files_in(source)
        except Unreadable as error:
            self.mistakes.append(located(source, error.line, str(error)))
        else:
            for file in files:
                self._read_file(file)

    def _read_file(self, file: str) -> None:
        shown = _shown(file)
        try:
            for document in documents(read_text(file)):
                found = [*document.mistakes, *self._read_object(shown, document.root, ())]
                found.sort(key=lambda entry: entry[0])
                self.mistakes += (located(shown, line, mistake) for line, mistake in found)
        except Unreadable as error:
            self.mistakes.append(located(shown, error.line, str(error)))

    def _read_object(self, file: str, node: Node, path: Path) -> list[tuple[int, Mistake]]:
        """Take in the jobs at a node, and return its mistakes with their lines."""

        def placed(mistakes: Iterable[Mistake]) -> list[tuple[int, Mistake]]:
            return [(node.line_of(m.path), Mistake((*path, *m.path), m.message)) for m in mistakes]

        if not isinstance(node.value, dict):
            return placed([Mistake((), "expected a mapping with apiVersion and kind")])
        if kinds.is_list(node.value):
            if not isinstance(node.value["items"], list | None):
                return placed([Mistake(("items",), "must be a list")])
            return [
                mistake
                for position, item in node.children["items"].children.items()
                for mistake in self._read_object(file, item, (*path, "items", position))
            ]
        if mistakes := kinds.type_mistakes(node.value):
            return placed(mistakes)
        if not kinds.is_job(node.value):
            self.skipped.append(located(file, node.line, _skipping(node.value)))
            return []
        mistakes = self._claim_name(file, node)
        try:
            job, document, warnings = jobs.load(node.value)
        except InvalidJob as invalid:
            return placed([*mistakes, *invalid.mistakes])
        self.jobs.append(LoadedJob(job, document, [located(file, *w) for w in placed(warnings)]))
        return placed(mistakes)

    def _claim_name(self, file: str, node: Node) -> list[Mistake]:
        path = ("metadata", "name")
        identity = _metadata(node.value, "namespace"), _metadata(node.value, "name")
        if first := self._places.get(identity):
            return [Mistake(path, f"another job has this name, at {first}")]
        if identity[1]:
            self._places[identity] = f"{file}:{node.line_of(path)}"
        return []


def _metadata(document: Object, field: str) -> str:
    metadata = document.get("metadata")
    return str(metadata.get(field) or "") if isinstance(metadata, dict) else ""


def _skipping(document: Object) -> str:
    what = f"{document['kind']} {_metadata(document, 'name')}".strip()
    return f"skipped {what} ({document['apiVersion']}): only GpuJobs and Volcano Jobs are read"
