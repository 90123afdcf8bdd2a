"""Reads a `.env` file. No message shows a value, or a line that may hold one."""

import io
import os
import re

from gpujob.files.errors import FileError, Unreadable, with_location
from gpujob.files.sources import read_text, shown_name

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_REFERENCE = re.compile(r"\\\$|\$\{([A-Za-z_]\w*)(:?-[^}$]*)?\}|\$([A-Za-z_]\w*)", re.ASCII)
_WINDOWS_PATH = re.compile(r'"([A-Za-z]:|\.{1,2})\\(?!\\)')
_COMMAND = re.compile(r"\$\([\w./-]+ [^$]*\)|\$\(<|; *export ")
_SHELL_SYNTAX = re.compile(r"""[\s;\\'"`]|\$\(""")
_LONGEST_VALUE = 128 << 10  # Linux starts no program with a longer variable.


class _Doubtful(ValueError):
    def __init__(self, why: str) -> None:
        super().__init__(f"{why}; to keep the value as it is, put it in single quotes")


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
            if entry.key is None or (entry.value is None and entry.key in values):
                continue  # A comment, or `export NAME` after the line that set it.
            if entry.value is None or not _NAME.fullmatch(entry.key):
                raise Unreadable(line, "is not NAME=VALUE, with a name of letters, digits and _")
            try:
                values[entry.key] = _value(entry.value, written, values)
            except ValueError as error:
                raise Unreadable(line, f"{entry.key} {error}") from None
    except Unreadable as error:
        raise FileError(with_location(shown_name(file), error.line, str(error))) from None
    return values


def _value(parsed: str, written: str, earlier: dict[str, str]) -> str:
    """The value that python-dotenv `parsed` from the entry `written`, with its variables expanded.

    Raises ValueError where a shell and python-dotenv would each make something else of it.
    """
    before, _, after = written.partition("=")
    after = after.lstrip()
    if after.startswith("'"):
        inside = after[1:].partition("'")[0]
        return parsed if inside.endswith("\\") else inside  # A shell keeps `\\` as two.
    is_quoted, is_exported = after.startswith('"'), len(before.split()) > 1
    if _COMMAND.search(parsed) or (is_exported and not is_quoted and _SHELL_SYNTAX.search(parsed)):
        raise _Doubtful("has syntax that only a shell can read")
    if _WINDOWS_PATH.match(after) and re.search(r"[\a\b\f\n\r\t\v]", parsed):
        raise _Doubtful("looks like a path, but has an escape such as \\n or \\t")
    if after.startswith(("\u201c", "\u2018")):
        raise _Doubtful("is in typographic quotes, which would be part of it")
    return _expanded(parsed, earlier, is_quoted=is_quoted)


def _expanded(value: str, earlier: dict[str, str], *, is_quoted: bool) -> str:
    """Replace each `$NAME` and `${NAME}` that an earlier line set.

    python-dotenv's own expansion ignores single quotes and makes an unknown variable empty, which
    would change a password in silence. It would also send this machine's variables along.
    """
    size = len(value)

    def replaced(found: re.Match[str]) -> str:
        nonlocal size
        braced, default, bare = found.groups("")
        name = braced or bare
        if not name:  # It is `\$`, which without quotes may be part of a Windows path.
            return "$" if is_quoted else found[0]
        if name in earlier and (earlier[name] or not default.startswith(":")):
            if (size := size + len(earlier[name])) > _LONGEST_VALUE:
                raise ValueError("is longer than the 128 KiB that a variable can hold")
            return earlier[name]
        if default and name not in os.environ:
            return default.partition("-")[2]
        if braced or (bare in os.environ and bare != "_"):
            raise _Doubtful("uses a variable that no earlier line sets")
        return found[0]

    return _REFERENCE.sub(replaced, value)
