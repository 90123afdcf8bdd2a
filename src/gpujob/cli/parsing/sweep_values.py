"""Reads `--sweep NAME=A,B,C`. What could mean two things is refused, with the way to write each."""

import re

import click

_MOST_VALUES = 10_000
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# A value that is wholly in quotes. A quote inside is doubled, as in a CSV file.
_QUOTED = re.compile(r"""\s*("(?:[^"]|"")*"|'(?:[^']|'')*')\s*(?=,|\Z)""")
# A string within a value, or one character. The apostrophe of `it's` opens no string.
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|(?<!\w)'[^']*'|.""", re.DOTALL)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.([1-9]\d{0,17}))?")
_NEARLY_A_RANGE = re.compile(
    rf"\.\.\.|…|(?:{_NUMBER}|[a-zA-Z]) *\.{{2,3}}[=<]? *(?:{_NUMBER}\S*|[a-zA-Z])"
)
# How other tools write several values: 0-9, 0:10:2, `1 2 3`, range(10) and {a,b}.
_SEVERAL = re.compile(
    rf"\d+-\d+(?::\d+)?|{_NUMBER}(?:[\s;:|，]+{_NUMBER})+|\{{[^:=,]*,[^:=]*\}}"  # noqa: RUF001
    r"|(?:\w+\.)?(?:a?range|choice|interval|linspace|logspace|uniform)\(.*\)"
)


def parse_sweep(
    _ctx: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    choices = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"{text!r} is not of the form NAME=A,B,C")
        if name in choices:
            raise click.BadParameter("give each name once, with commas between its values")
        try:
            choices[name] = _values(values)
        except ValueError as error:
            raise click.BadParameter(f"{name} {error}") from None
    return choices


def quoted(value: str) -> str:
    """The value, written so that `parse_sweep` takes it whole and as it is."""
    return '"' + value.replace('"', '""') + '"'


def refuse_values_in_command(sweep: dict[str, list[str]], command: tuple[str, ...]) -> None:
    """Refuse a command that begins with what looks like a sweep's value.

    After `S={1,2}` or `S=1 2`, the shell passes the second value as the command's first word.
    """
    if sweep and command:
        name, equals, _ = command[0].partition("=")
        if (equals and name in sweep) or re.fullmatch(f"{_NUMBER}(,.*)?", command[0]):
            raise click.UsageError(
                f"The command would begin with {command[0]}. "
                "Write a sweep's values as one word, such as S=1,2,3 or S=0..9."
            )


def _values(text: str) -> list[str]:
    values: list[str] = []
    items = _split(text)
    for item in items:
        unbraced = item[1:-1] if item[:1] + item[-1:] == "{}" else item
        if _QUOTED.fullmatch(item):
            values.append(item[1:-1].replace(item[0] * 2, item[0]))
        elif not item:
            raise ValueError('has an empty value; if that is meant, write it as ""')
        elif found := _RANGE.fullmatch(unbraced):
            values += _range(*found.groups("1"))
        elif _NEARLY_A_RANGE.fullmatch(unbraced) or (len(items) == 1 and _SEVERAL.fullmatch(item)):
            raise ValueError(
                f"has {item}, which may be meant as several values; write them as 1,2,3 or, if "
                f"they are whole numbers, as 0..9. For one value, pass it in quotes: '\"{item}\"'"
            )
        else:
            values.append(item)
        if len(values) > _MOST_VALUES:
            raise ValueError(f"has more than {_MOST_VALUES:,} values")
    return values


def _split(text: str) -> list[str]:
    """Split at each comma that is in no brackets or quotes, and strip the pieces."""
    items, start, position = [], 0, 0
    awaited: list[str] = []
    while found := (position == start and _QUOTED.match(text, start)) or _TOKEN.match(
        text, position
    ):
        token, position = found[0], found.end()
        if token == "," and not awaited:
            if text[: found.start()].endswith("\\"):
                raise ValueError('has \\, between values; to keep a comma, write "a,b" in quotes')
            items.append(text[start : found.start()])
            start = position
        elif token in _CLOSERS:
            awaited.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and awaited[-1:] == [token]:
            awaited.pop()
        elif token in (*_CLOSERS.values(), '"') or (token == "'" and found.start() == start):
            raise ValueError(f"has a {token} with no partner; put that value in quotes")
    if awaited:
        raise ValueError(f"lacks a closing {awaited[-1]}; put that value in quotes if it has none")
    return [item.strip() for item in (*items, text[start:])]


def _range(first: str, last: str, step: str) -> list[str]:
    """Expand a range as a shell's `{0..9}`: with both ends, either way, and any leading zeros."""
    start, end = int(first), int(last)
    sign = 1 if start <= end else -1
    is_padded = any(re.match(r"-?0\d", text) for text in (first, last))
    width = max(len(first), len(last)) if is_padded else 1
    numbers = range(start, end + sign, sign * int(step))[: _MOST_VALUES + 1]
    return [f"{number:0{width}}" for number in numbers]
