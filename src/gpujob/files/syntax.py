"""From text, YAML or JSON, to a stream of parser events."""

import json
import re
from collections.abc import Iterator

import yaml
from yaml.reader import Reader

from gpujob.files.errors import Unreadable

# Only the parser is used. libyaml's keeps its own stack, while the composer that PyYAML puts on top
# of it recurses in C, and would crash the process on deep nesting.
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:]+')
_SPACE = re.compile(r"[ \t\n]*")


def events(text: str) -> Iterator[yaml.Event]:
    """The events of the documents' values. Raises `Unreadable` on reaching a syntax error."""
    return _json_events(text) if _is_json(text) else _yaml_events(text)


def _is_json(text: str) -> bool:
    """JSON is not quite YAML: objects may follow each other, and an escape may be half a pair."""
    decoder = json.JSONDecoder(parse_int=str)
    text = text.strip(" \t\n")
    position = 0
    while text.startswith("{", position):
        try:
            _, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            return False
        position = space.end() if (space := _SPACE.match(text, end)) else end
    return position == len(text)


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
                # Half a pair is no character. Go replaces it, too.
                value = json.loads(token).encode("utf-16", "surrogatepass")
                value = value.decode("utf-16", "replace")
                yield yaml.ScalarEvent(None, None, (False, True), value, mark)
            case _:
                yield yaml.ScalarEvent(None, None, (True, False), token, mark)


def _yaml_events(text: str) -> Iterator[yaml.Event]:
    if found := Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Unreadable(line, f"the control character U+{ord(found[0]):04X} is not allowed")
    try:
        yield from yaml.parse(text, _PARSER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.rstrip("\n").split("\n")) from error


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> Unreadable:
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    message = f"not valid YAML or JSON: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 < line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if lines[line - 1].lstrip(" ").startswith(("\t", "\xa0")):
        message += "; indent with plain spaces"
    elif "{{" in lines[line - 1]:
        message += "; is this a template that was not filled in?"
    return Unreadable(line, message)
