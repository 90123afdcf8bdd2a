"""Removes from text what a terminal would obey rather than show."""

import re

_ESCAPES = re.compile(
    r"""
    (?:\x1b\[|\x9b) [0-?]* [ -/]* [@-~]                      # colours and cursor movements
    | \x1b[\]PX^_] [^\x07\x1b\n]* (?:\x07|\x1b\\)            # titles, links and the clipboard
    | \x1b [ -/]* [0-~]                                      # resets and character sets
    """,
    re.VERBOSE,
)
# Controls other than tab and line feed, marks that reorder or break a line, and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text without escape codes. A line that redraws itself keeps its last state."""
    if text.isprintable():
        return text
    lines = _ESCAPES.sub("", text).split("\n")
    return _CONTROLS.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
