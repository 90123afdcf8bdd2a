"""Puts a sweep's value into text that a shell will read, so that it arrives as it was typed."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

_SHELL = re.compile(r"(.*/)?(a|ba|da|k|z)?sh")
_COMMAND_FLAG = re.compile(r"-[a-z]*c[a-z]*")
# A comment, or else in the group something in which a `#` begins none.
_COMMENT = re.compile(r"""(?<![^\s;])#[^\n]*(?=\n)|(\\.|'[^']*'?|"(?:\\.|[^"\\])*"?)""", re.DOTALL)
_IN_ANOTHER_SHELL = re.compile(r"""\b(?:ba|da|z)?sh +-[a-z]*c +(?:'[^']*|"[^"]*)\Z""")
# Here-documents and command substitutions have quoting rules of their own.
_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*\\?['\"]?(\w+)")
_SUBSTITUTION = re.compile(r"\$+\([^()]*\)|`[^`]*`")


def positions(command: Sequence[str]) -> list[int]:
    """Which words of a command are shell text, as the last of `bash -e -c TEXT` is."""
    for start in (n for n, word in enumerate(command) if _SHELL.fullmatch(word)):
        for number, word in enumerate(command[start + 1 :], start + 1):
            # The first word that is no option, nor the value of one as in `-o pipefail`.
            if not word.startswith(("-", "+")) and not command[number - 1].endswith(("o", "O")):
                if any(map(_COMMAND_FLAG.fullmatch, command[start:number])):
                    return [number]
                break  # It is a script.
    return []


def escaped(value: str, before: str) -> str:
    """The value, written so that a shell takes it literally after the text `before`.

    Raises ValueError where that cannot be done, or might not be what is meant.
    """
    if not value.startswith("-") and shlex.quote(value) == value:
        return value
    quote = None if _IN_ANOTHER_SHELL.search(before) else _open_quote(before)
    if quote == "'":
        return value.replace("'", "'\\''")
    if quote == '"':
        return re.sub(r'["\\$`]', r"\\\g<0>", value)
    if quote == "<<" and not re.search(r"[\\$`\n]", value):
        return value
    if quote != "" and shlex.quote(value) != value:
        raise ValueError(f"the shell could change the value {value!r} at that place")
    if value.startswith("-") and re.search(r"\s", value):
        raise ValueError(f"the value {value!r} may be meant as one word of the shell, or several")
    return value and shlex.quote(value)


def reads_unset(text: str, name: str) -> bool:
    """Whether the text expands the variable `name`, and never assigns it."""
    word = re.escape(name)
    uses = re.finditer(rf"(?<![\\$])\$+(\{{{word}\}}|{word}\b)", text)
    is_read = any(_open_quote(text[: use.start()]) in ("", '"') for use in uses)
    return is_read and not re.search(rf"\b{word}=|\b(for|read) +(-\w+ +)*{word}\b", text)


def _open_quote(text: str) -> str | None:
    """What is open at the text's end: nothing, a quote, or `<<`. None if that cannot be told."""
    while found := _HERE_DOCUMENT.search(text):
        rest, _, body = text[found.end() :].partition("\n")
        if "\n" not in text[found.end() :]:
            text = text[: found.start()] + rest.lstrip("'\"")
        elif end := re.search(rf"^\t*{found[1]}\n", body, re.MULTILINE):
            text = text[: found.start()] + body[end.end() :]
        else:
            return "<<"
    text = _SUBSTITUTION.sub("", _COMMENT.sub(r"\1", text))
    for quote in ("", "'", '"') if not re.search(r"\$\(|`", text) else ():
        with suppress(ValueError):
            shlex.split(text + quote)
            return quote
    return None
