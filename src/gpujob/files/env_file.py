"""Reads a `.env` file. No message shows a value, or a line that may hold one."""

import io
import os
import re

from gpujob.files.errors import FileError, Unreadable, with_location
from gpujob.files.sources import read_text, shown_name

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_REFERENCE = re.compile(r"\\\$|\$\{([A-Za-z_]\w*)(:?-[^}]*)?\}|\$([A-Za-z_]\w*)", re.ASCII)
_WINDOWS_PATH = re.compile(r'"([A-Za-z]:|\.{1,2})\\(?!\\)')
_KEEP_IT = "put the value in single quotes to keep it as it is"


def read_env_file(file: str) -> dict[str, str]:
    """The variables that the file sets, of which the last of a name counts. Raises `FileError`."""
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    try:
        for entry in parse_stream(io.StringIO(read_text(file))):
            written = entry.original.string.lstrip()
            # The parser counts an entry from the blank lines before it.
            line = entry.original.line + entry.original.string.removesuffix(written).count("\n")
            if "\0" in written:
                raise Unreadable(line, "holds a NUL, as if in two encodings; save it as UTF-8")
            if entry.error:
                raise Unreadable(line, "is not of the form NAME=VALUE, or has a stray quote")
            if entry.key is None:
                continue
            if entry.value is None or not _NAME.fullmatch(entry.key):
                raise Unreadable(line, "is not NAME=VALUE, with a name of letters, digits and _")
            try:
                values[entry.key] = _value(entry.value, written.partition("=")[2].lstrip(), values)
            except ValueError as error:
                raise Unreadable(line, f"{entry.key} {error}; {_KEEP_IT}") from None
    except Unreadable as error:
        raise FileError(with_location(shown_name(file), error.line, str(error))) from None
    return values


def _value(parsed: str, written: str, earlier: dict[str, str]) -> str:
    """What a shell would make of the value, given what python-dotenv read.

    The library's own expansion ignores single quotes, and makes an unknown variable empty: either
    would change a password in silence. Raises ValueError if the meaning is in doubt.
    """
    if written.startswith("'"):
        inside = written[1:].partition("'")[0]
        return parsed if inside.endswith("\\") else inside  # A shell keeps `\\` as two.
    if _WINDOWS_PATH.match(written) and re.search(r"[\a\b\f\n\r\t\v]", parsed):
        raise ValueError("looks like a path, but has an escape such as \\n or \\t")

    def expanded(found: re.Match[str]) -> str:
        braced, default, bare = found.groups()
        if found[0] == "\\$":
            return "$" if written.startswith('"') else found[0]
        if (name := braced or bare) in earlier and (earlier[name] or (default or " ")[0] != ":"):
            return earlier[name]
        if default and name not in os.environ:
            return default.partition("-")[2]
        if braced or (bare in os.environ and bare != "_"):
            raise ValueError("uses a variable that no earlier line sets")
        return found[0]

    return _REFERENCE.sub(expanded, parsed)
