"""Reads the jobs in files, and keeps going after a mistake so as to report them all."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from gpujob.api.model import InvalidJob, Mistake, Object, first_few
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.document import Path
from gpujob.convert import converter_for, included, kinds_in_words
from gpujob.convert.volcano import stale_selector
from gpujob.files import jobs, kinds
from gpujob.files.errors import FileError, Unreadable, with_cause, with_location
from gpujob.files.sources import files_in, read_text, shown_name
from gpujob.files.tree import Document, YamlNode, documents


@dataclass(frozen=True)
class LoadedJob:
    job: GpuJob
    document: Object
    """A GpuJob that is ready to be created: no status, and no metadata that a server set."""
    warnings: list[str]
    """The first job also has those about objects that were skipped."""


Lookup = Callable[[str, str, str], Object | None]
"""Given a kind, a name and the job's namespace, an object that the input lacks."""

_Sources = Sequence[str | os.PathLike[str]]


def read_jobs(sources: _Sources, lookup: Lookup | None = None) -> list[LoadedJob]:
    """The jobs in files, folders and `-`, standard input: at least one. Raises `FileError`."""
    reader = _read(sources, lookup)
    reader.jobs[0].warnings[:0] = reader.skipped()
    return reader.jobs


def read_as_converted(
    sources: _Sources, lookup: Lookup | None = None
) -> tuple[list[Object], list[LoadedJob]]:
    """Every object in its order, with each job as a GpuJob; and those jobs. Raises `FileError`.

    An object that became part of a job is left out.
    """
    reader = _read(sources, lookup)
    return reader.documents(), reader.jobs


def _read(sources: _Sources, lookup: Lookup | None) -> "_Reader":
    names = [os.fspath(source) for source in sources]
    # All is parsed first, since a job may refer to an object that comes after it.
    parsed = [entry for name in names for entry in _parse(name)]
    roots = [(file, entry.root) for file, entry in parsed if isinstance(entry, Document)]
    reader = _Reader(roots, lookup)
    mistakes = [mistake for file, entry in parsed for mistake in reader.read(file, entry)]
    if mistakes:
        raise FileError("\n".join(first_few(list(dict.fromkeys(mistakes)))))
    if not reader.jobs:
        nothing = with_location(
            ", ".join(map(shown_name, names)), None, f"no {kinds_in_words()} found"
        )
        raise FileError("\n".join([*first_few(reader.skipped()), nothing]))
    reader.jobs[0].warnings.extend(reader.stale_selectors())
    return reader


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


def _objects(node: YamlNode) -> Iterator[YamlNode]:
    """The object at a node or, if that is a `List`, its items."""
    if isinstance(node.value, dict) and kinds.is_list(node.value):
        for item in node.children["items"].children.values():
            yield from _objects(item)
    elif isinstance(node.value, dict):
        yield node


class _Place(NamedTuple):
    file: str
    line: int
    mistake: Mistake


class _Reader:
    """Collects the jobs and the other objects of all the files."""

    def __init__(self, roots: list[tuple[str, YamlNode]], lookup: Lookup | None) -> None:
        self.jobs: list[LoadedJob] = []
        self._lookup = cache(lookup) if lookup else None
        self._by_name: dict[str, list[tuple[str, YamlNode]]] = {}
        for file, root in roots:
            for node in _objects(root):
                key = included(str(node.value.get("kind")), _metadata(node.value, "name"))
                self._by_name.setdefault(key, []).append((file, node))
        self._documents: list[Object] = []
        self._others: list[tuple[str, YamlNode]] = []
        self._used: set[int] = set()  # The `id` of each object that a converter took in.
        self._places: dict[tuple[str, str], str] = {}  # Where each namespace and name was first.

    def read(self, file: str, document: Document | Unreadable) -> list[str]:
        """Take in a document's jobs, and return its mistakes."""
        if isinstance(document, Unreadable):
            return [with_location(file, document.line, str(document))]
        found = [_Place(file, *entry) for entry in document.mistakes]
        found += self._read_object(file, document.root, ())
        return [with_location(*place) for place in sorted(found, key=lambda place: place[:2])]

    def documents(self) -> list[Object]:
        return [document for document in self._documents if id(document) not in self._used]

    def skipped(self) -> list[str]:
        return [
            with_location(file, node.line, _skipping(node.value))
            for file, node in self._others
            if id(node.value) not in self._used
        ]

    def stale_selectors(self) -> list[str]:
        """Warnings for objects, such as a Service, that would select none of the new pods."""
        found = ((file, node, stale_selector(node.value)) for file, node in self._others)
        return [with_location(file, node.line, text) for file, node, text in found if text]

    def _locate(self, key: object, namespace: str) -> tuple[str, YamlNode] | None:
        """Find the last object of this kind and name, skipping those of other namespaces."""
        for file, node in reversed(self._by_name.get(str(key), ())):
            if not namespace or _metadata(node.value, "namespace") in ("", namespace):
                return file, node
        return None

    def _find(self, namespace: str, kind: str, name: str) -> Object | None:
        """Find an object that a job refers to: in the files, or else in the cluster."""
        if not (found := self._locate(included(kind, name), namespace)):
            return self._lookup(kind, name, namespace) if self._lookup else None
        document: Object = found[1].value
        self._used.add(id(document))
        return document

    def _read_object(self, file: str, node: YamlNode, path: Path) -> list[_Place]:
        """Take in the jobs at a node, and return its mistakes with their lines."""
        namespace = _metadata(node.value, "namespace") if isinstance(node.value, dict) else ""

        def place(mistake: Mistake) -> _Place:
            if mistake.path and (other := self._locate(mistake.path[0], namespace)):
                inner = mistake.path[1:]
                return _Place(other[0], other[1].line_of(inner), mistake.at(inner))
            whole = mistake.at((*path, *mistake.path))
            return _Place(file, node.line_of(mistake.path), whole)

        def placed(mistakes: Iterable[Mistake]) -> list[_Place]:
            return list(map(place, mistakes))

        if not isinstance(node.value, dict):
            # With a no-break space after each colon, a whole manifest is one string.
            text = node.value if isinstance(node.value, str) else ""
            message = with_cause("expected a mapping with apiVersion and kind", text)
            return placed([Mistake((), message)])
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
            self._documents.append(node.value)
            return []
        mistakes = self._claim_name(file, node)
        try:
            job, document, warnings = jobs.load(node.value, partial(self._find, namespace))
        except InvalidJob as invalid:
            return placed([*mistakes, *invalid.mistakes])
        self.jobs.append(LoadedJob(job, document, [with_location(*w) for w in placed(warnings)]))
        self._documents.append(document)
        return placed(mistakes)

    def _claim_name(self, file: str, node: YamlNode) -> list[Mistake]:
        """Record the job's name, or report that an earlier job has it."""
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
    return f"skipped {what} ({document['apiVersion']}): not a kind of job that gpujob runs"


def read_mapping(file: str) -> Object:
    """Read a file that holds one mapping, such as the chart's values. Raises `FileError`.

    It has the encodings, values and limits of a job's file.
    """
    name = shown_name(file)
    try:
        found = list(documents(read_text(file)))
    except Unreadable as error:
        raise FileError(with_location(name, error.line, str(error))) from error
    if not found:
        return {}
    root = found[0].root
    if len(found) > 1:
        raise FileError(
            with_location(name, found[1].root.line, "a second document; give one to a file")
        )
    if not isinstance(root.value, dict):
        raise FileError(with_location(name, root.line, "does not hold a mapping of values"))
    if mistakes := found[0].mistakes:
        raise FileError("\n".join(with_location(name, *mistake) for mistake in mistakes))
    return root.value
