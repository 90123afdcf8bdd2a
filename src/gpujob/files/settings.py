"""Reads a file that holds one mapping, such as the chart's values."""

from gpujob.api.model import Object
from gpujob.files.errors import FileError, Unreadable, with_location
from gpujob.files.sources import read_text, shown_name
from gpujob.files.tree import documents


def read_mapping(file: str) -> Object:
    """Read it with the encodings, values and limits of a job's file. Raises `FileError`."""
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
