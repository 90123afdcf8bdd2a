"""Reads the jobs in files, and keeps going after a mistake so as to report them all."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.resource import GpuJob
from gpujob.api.validation import Path
from gpujob.convert import converter_for, kinds_in_words
from gpujob.files import jobs, kinds
from gpujob.files.errors import FileError, Unreadable, with_location
from gpujob.files.sources import files_in, read_text, shown_name
from gpujob.files.tree import Document, Node, documents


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
    # All is parsed first, since a job may refer to an object that comes after it.
    parsed = [entry for name in names for entry in _parse(name)]
    reader = _Reader([entry.root for _, entry in parsed if isinstance(entry, Document)])
    mistakes = [mistake for file, entry in parsed for mistake in reader.read(file, entry)]
    if mistakes:
        raise FileError("\n".join(mistakes))
    skipped = reader.skipped()
    if not reader.jobs:
        nothing = with_location(
            ", ".join(map(shown_name, names)), None, f"no {kinds_in_words()} found"
        )
        raise FileError("\n".join([*skipped, nothing]))
    reader.jobs[0].warnings[:0] = skipped
    return reader.jobs


def _parse(source: str) -> Iterator[tuple[str, Document | Unreadable]]:
    try:
        files = files_in(source)
    except Unreadable as error:
        files = []
        yield source, error
    for file in files:
        try:
            yield from ((shown_name(file), document) for document in documents(read_text(file)))
        except Unreadable as error:
            yield shown_name(file), error


def _objects(nodes: Iterable[Node]) -> Iterator[Object]:
    for node in nodes:
        if isinstance(node.value, dict) and kinds.is_list(node.value):
            yield from _objects(node.children["items"].children.values())
        elif isinstance(node.value, dict):
            yield node.value


class _Reader:
    def __init__(self, roots: list[Node]) -> None:
        self.jobs: list[LoadedJob] = []
        self._by_name = {(str(o.get("kind")), _metadata(o, "name")): o for o in _objects(roots)}
        self._others: list[tuple[str, Node]] = []
        self._used: set[int] = set()  # The `id` of each object that a converter took in.
        self._places: dict[tuple[str, str], str] = {}  # Where each namespace and name was first.

    def read(self, file: str, document: Document | Unreadable) -> list[str]:
        """Take in a document's jobs, and return its mistakes."""
        if isinstance(document, Unreadable):
            return [with_location(file, document.line, str(document))]
        found = [*document.mistakes, *self._read_object(file, document.root, ())]
        return [with_location(file, *entry) for entry in sorted(found, key=lambda entry: entry[0])]

    def skipped(self) -> list[str]:
        return [
            with_location(file, node.line, _skipping(node.value))
            for file, node in self._others
            if id(node.value) not in self._used
        ]

    def _find(self, kind: str, name: str) -> Object | None:
        if found := self._by_name.get((kind, name)):
            self._used.add(id(found))
        return found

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
        if not converter_for(node.value):
            self._others.append((file, node))
            return []
        mistakes = self._claim_name(file, node)
        try:
            job, document, warnings = jobs.load(node.value, self._find)
        except InvalidJob as invalid:
            return placed([*mistakes, *invalid.mistakes])
        self.jobs.append(
            LoadedJob(job, document, [with_location(file, *w) for w in placed(warnings)])
        )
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
    return f"skipped {what} ({document['apiVersion']}): only {kinds_in_words(plural=True)} are read"
