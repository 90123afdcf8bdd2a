"""Cuts a line into its numbers, each with the label that stands before it."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gpujob.api.progress.metric_names import EVALUATION, KNOWN

_LONGEST_NAME = 64
_COUNT = r"\d{1,3}(?:,\d{3})+(?!\d)|\d+"
# With `rest`, it is a time, a date, a version or an amount with a unit. That is no metric, but it
# still ends the label before it.
_VALUE = re.compile(
    rf"""
    (?<![\w@.])(?<!\w[-/])(?<!top\ )
    (?: \d\d/\d\d\ \d\d:\d\d:\d\d
    | (?P<number> [-+]?(?:(?:(?:{_COUNT})(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|(?<!of\ )(?:nan|inf)\b) )
      (?: \ *(?:/|of\ )\ *(?P<total>{_COUNT}) )?
      (?: % | (?P<rest>[\w:/.-]*\w|\ [*+]\ ) )?
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_JOINT = re.compile(r"\s*([:=])?\s*(?:\[\s*|(?:[\w.]*(?:tensor|array|float\d+))\(\[?)?$", re.I)
_WORD = r"(?:[^\W\d](?:[\w/@.'#+-]*[\w%])?(?:\([\w/%]*\)?)?|\([\w/%]+\)|(?<=top )\d+)"
_WORDS = re.compile(rf"{_WORD}(?: {_WORD})*$", re.IGNORECASE)
# What stands before a name and is no part of it: a log's level, a unit, or a sentence.
_BEFORE_A_NAME = re.compile(
    r"^(?:.* )?(?:INFO|DEBUG|WARNING|with|and|[Tt]he) |^(?:m?s|secs?|seconds|[KMG]i?B|\w+/s) "
)
_SPLIT = re.compile(rf"(?<![\w/.-])(?:train(?:ing)?|{EVALUATION})(?![\w/-]|\.\w)", re.IGNORECASE)
_ENDS_KNOWN = re.compile(rf"{KNOWN}\S*$", re.IGNORECASE)
_SEPARATOR = re.compile(r"(?:[|,;\t]|  ) *$")


class Label(NamedTuple):
    name: str = ""
    is_joined: bool = False
    """Whether it surely belongs to the number: by `:` or `=`, or as a well-known name."""
    stands_alone: bool = False
    """Whether it is one word after a separator, as in `| wps 120`."""
    split: str = ""
    """The last word such as `train` or `val` since the number before."""
    split_is_named: bool = False
    """Whether that word is part of the name."""


class LineField(NamedTuple):
    label: Label
    value: float | None
    """None for a time, a date and the like."""
    total: int | None = None
    """The 100 of `20/100`."""
    is_whole: bool = False
    """Whether it is written as a whole number."""
    is_bracketed: bool = False
    """Whether it stands in brackets straight after another, as a running average does."""
    follows_words: bool = True
    """Whether there is any word, time or date before it on the line."""


def fields_of(text: str) -> list[LineField]:
    """The numbers of a line of text, which may end with JSON or a dict as Python prints one."""
    if (start := text.find("{")) >= 0 and text.rstrip().endswith("}"):
        parse = json.loads if text[start + 1 :].lstrip().startswith('"') else ast.literal_eval
        try:
            return [*_in_text(f"{text[:start]}|", ending=True), *_in_mapping(parse(text[start:]))]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            text = re.sub("['\"]", "", text)  # Such as a dict with nan in it.
    return [*_in_text(text)]


def named(name: str, text: str) -> LineField:
    """A table's cell, or a dict's value."""
    label = Label(name[:_LONGEST_NAME], is_joined=True)
    found = _VALUE.fullmatch(text.strip())
    return _field(label, found) if found else LineField(label, None)


def without_numbers(text: str) -> str:
    return _VALUE.sub("", text)


def _in_text(text: str, *, ending: bool = False) -> Iterator[LineField]:
    """Yield a field for each number in the text, with the label that stands before it.

    With `ending`, the words after the last number give a field too, since they may name a split
    such as `val`.
    """
    end, follows_words = 0, False
    for found in _VALUE.finditer(text):
        gap = text[end : found.start()]
        follows_words = follows_words or bool(gap.strip(" \t[]|,"))
        field = _field(_label(gap[-200:]), found, end > 0 and gap.strip() == "(", follows_words)
        follows_words = follows_words or field.value is None
        end = found.end()
        yield field
    if ending:
        yield LineField(_label(text[end:][-200:]), None)


def _field(
    label: Label, found: re.Match[str], is_bracketed: bool = False, follows_words: bool = True
) -> LineField:
    number, total, rest = found.groups()
    if not number or rest:
        return LineField(label, None)
    number = number.replace(",", "")
    whole = int(total.replace(",", "")[:18]) if total else None
    is_whole = number.isdecimal() and len(number) < 18 and not found[0].endswith("%")
    return LineField(label, float(number), whole, is_whole, is_bracketed, follows_words)


@lru_cache(maxsize=4096)  # A log repeats the same few.
def _label(gap: str) -> Label:
    joint = _JOINT.search(gap)
    before = gap[: joint.start()] if joint else gap
    words = _WORDS.search(before[-2 * _LONGEST_NAME :])
    name = _BEFORE_A_NAME.sub("", words[0])[-_LONGEST_NAME:] if words else ""
    start = len(before) - len(name)
    split = next(reversed([*_SPLIT.finditer(before)]), None)
    return Label(
        name,
        bool(name and ((joint and joint[1]) or _ENDS_KNOWN.search(name))),
        bool(name and " " not in name and _SEPARATOR.search(before[:start])),
        split[0] if split else "",
        bool(split and split.start() >= start),
    )


def _in_mapping(mapping: object, prefix: str = "") -> Iterator[LineField]:
    """Yield a field for each entry of a printed dict, and of the dicts inside it.

    Strings are read too, since Trainer puts its numbers in quotes. A value such as "val" gives the
    split of the others.
    """
    if not isinstance(mapping, dict):
        return
    for value in mapping.values():
        if isinstance(value, str) and _SPLIT.fullmatch(value):
            yield LineField(Label(split=value), None)
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _in_mapping(value, f"{prefix}{key}/")
        elif type(value) in (int, float, str):
            with suppress(ValueError):  # An integer of thousands of digits.
                yield named(f"{prefix}{key}", str(value))
