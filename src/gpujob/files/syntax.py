"""From text, YAML or JSON, to a stream of parser events."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import yaml
from yaml.reader import Reader

from gpujob.files.errors import OF_PASTING, Unreadable, with_cause
from gpujob.files.limits import TOO_DEEP

# Only the parser is used. libyaml's keeps its own stack, while the composer that PyYAML puts on top
# of it recurses in C, and would crash the process on deep nesting.
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:]+')
_MEANT_AS_JSON = re.compile(r'\s*\{\s*["/]')

# What a syntax error is most likely due to, by what its line or the one before holds.
_CAUSES = {
    **OF_PASTING,
    r"^[ \t]*//": "JSON has no comments",
    r",\s*[]},]": "is there a comma too many?",
    r"^ *\t": "indent with spaces, not tabs",
    r"\{\{": "is this a template that was not filled in?",
}


def events(text: str) -> Iterator[yaml.Event]:
    """The events of the documents' values. Raises `Unreadable` on reaching a syntax error."""
    if text.startswith("//"):
        raise _BadSyntax(text, 1, "not valid JSON")
    try:
        is_json = _is_json(text)
    except json.JSONDecodeError as error:
        # Like kubectl, try it as YAML. If that fails too, YAML's complaint would only confuse.
        if not text.startswith("//", error.pos):  # YAML would take a comment for a key.
            with suppress(_BadSyntax):
                yield from _yaml_events(text)
                return
        raise _BadSyntax(text, error.lineno, f"not valid JSON: {error.msg}") from None
    else:
        yield from _json_events(text) if is_json else _yaml_events(text)


class _BadSyntax(Unreadable):
    def __init__(self, text: str, line: int, message: str) -> None:
        lines = text.rstrip("\n").split("\n")
        line = min(line, len(lines))
        nearby = "\n".join(lines[max(line - 2, 0) : line])
        super().__init__(line, with_cause(message, nearby, _CAUSES))


def _is_json(text: str) -> bool:
    """Whether the text is JSON objects alone. Raises if it starts as JSON and then breaks.

    YAML's parser would refuse objects that follow each other, and an escape that is half a pair.
    """
    decoder = json.JSONDecoder(parse_int=str)
    position = 0
    with suppress(RecursionError):  # Read as YAML, it meets the limit on depth.
        while _MEANT_AS_JSON.match(text, position):
            _, position = decoder.raw_decode(text, text.index("{", position))
    return not text[position:].strip()


def _json_events(text: str) -> Iterator[yaml.Event]:
    mark = yaml.Mark("", 0, 0, 0, None, 0)
    for match in _JSON_TOKEN.finditer(text):
        match token := match[0]:
            case "\n":
                mark = yaml.Mark("", 0, mark.line + 1, 0, None, 0)
            case "{":
                yield yaml.MappingStartEvent(None, None, True, mark)
            case "[":
                yield yaml.SequenceStartEvent(None, None, True, mark)
            case "}" | "]":
                yield yaml.CollectionEndEvent(mark)
            case _ if token.startswith('"'):
                yield yaml.ScalarEvent(None, None, (False, True), json.loads(token), mark)
            case _:
                yield yaml.ScalarEvent(None, None, (True, False), token, mark)


def _yaml_events(text: str) -> Iterator[yaml.Event]:
    if found := Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Unreadable(line, f"the control character U+{ord(found[0]):04X} is not allowed")
    try:
        yield from yaml.parse(text, _PARSER)
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text) from error


def _explained(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has its own limit.
        return Unreadable(line, TOO_DEEP)
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 < line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return _BadSyntax(text, line, message)
