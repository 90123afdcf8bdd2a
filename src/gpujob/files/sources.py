"""Reads the text of the files and folders that a user names."""

import json
import sys
from pathlib import Path

from gpujob.files.errors import Unreadable
from gpujob.files.limits import MAX_FILE_BYTES, MIB

STANDARD_INPUT = "-"

_SUFFIXES = (".yaml", ".yml", ".json")


def files_in(source: str) -> list[str]:
    """The files to read for a source: a folder's own manifests by name, or else the source."""
    try:
        if source in (STANDARD_INPUT, "") or not Path(source).is_dir():
            return [source]
        entries = sorted(Path(source).iterdir())
        files = [str(entry) for entry in entries if _is_manifest(entry)]
    except OSError as error:
        raise Unreadable(None, error.strerror or str(error)) from error
    if not files:
        raise Unreadable(None, "the folder has no .yaml, .yml or .json file")
    return files


def _is_manifest(path: Path) -> bool:
    # Editors and archivers leave hidden files such as .#job.yaml and ._job.yaml.
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def shown_name(file: str) -> str:
    return "<stdin>" if file == STANDARD_INPUT else file


def read_text(file: str) -> str:
    """Read a file or standard input, in any of the encodings and line ends of docs/files.md."""
    try:
        if file == STANDARD_INPUT:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with Path(file).open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unreadable(None, error.strerror or str(error)) from error
    if len(data) > MAX_FILE_BYTES:
        raise Unreadable(None, f"larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` have a mark at the start of each.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # YAML allows the same encodings as JSON.
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        message = f"not valid {error.encoding.upper()}; save the file as UTF-8"
        raise Unreadable(line, message) from error
