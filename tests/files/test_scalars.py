"""We read what kubectl reads, and kubectl reads what we write."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.files import to_yaml
from gpujob.files.tree import documents

WORDS = [
    *["y", "Y", "n", "N", "yes", "No", "ON", "off", "True", "FALSE", "yEs", "tRUE"],
    *["~", "null", "Null", "NULL", "nULL", "None", "nan", "inf", "+inf", "=", "<<"],
    *["0", "-0", "+7", "007", "0644", "-010", "0o7", "0O17", "089", "0x1F", "0X1f", "-0x1", "0x"],
    *["0b101", "-0b11", "0b2", "1_000", "1__0", "1_", "_1", "0_7", "1,000", "+", "+_", "--1"],
    *["1.0", "1.", "1.10", ".5", "-.5", ".5_5", "._5", "1_0.5", "1e3", "1E3", "1e-5", "1.5e+2"],
    *["1e", "e3", "1e999", "-0.0", "1.2.3", ".", "1234e56", "4Gi", "500m", "1E", "\u0663"],
    *["9223372036854775807", "-9223372036854775808", "12:30", "1:30:00.5", "8080:80"],
    *["2026-01-02", "2026-01-02T03:04:05Z", "2026-1-2 03:04:05"],
]
TAGGED = ["!!str 1", "!!int '1'", "!!float 1", "!!bool 'yes'", "!!binary aGk=", "!mine 1", "! 1"]
STRUCTURES = """\
base: &base {a: 1, b: 1}
other: &other {b: 2, c: 2}
merge first: {<<: *base, a: 9}
merge last: {a: 9, <<: *base}
merge several: {<<: [*base, *other]}
no merge: {"<<": 1}
keys: {1: a, 0x10: b, 1.5: c, on: d, n: e, 2.0: f, 2026-01-02: g, "010": h}
anchored twice: [&x 1, *x, &x 2, *x]
empty:
quoted: ["1", 'yes', "a\\tb"]
block: |
  1
folded: >-
  a
  b
"""
TEXTS = [
    *[*WORDS, "", " ", "a ", " a", "a: b", "a:", "a #b", "a#b", "- a", "-", "---", "...", "? a"],
    *["*", "&a", "!a", "|", ">", "%a", "@a", "`a`", "'", '"', "\\", "[a]", "{a}", "--lr=1e-3"],
    *["a\n", "a\nb", "a\n\n", "\na", " a\nb", "a\n b\n\n\tc \n", "a\n  ", "a\r\nb", "a\n---\nb"],
    *["é", "\U0001f600", "\x00\x1b\x7f\x85\xa0", "a\u2028b\n", "\ufeff", "k" * 2000, "0b-1"],
]


def we_read(text):
    (document,) = documents(text)
    assert document.mistakes == []
    return document.root.value


def exactly(value):
    """Tells 1 from 1.0 and from true, which `==` does not."""
    return json.dumps(value, sort_keys=True, indent=0)


@pytest.mark.usefixtures("either_parser")
def test_yaml_means_what_it_means_to_kubectl(kubectl_reads):
    text = "".join(f"{json.dumps(f'is {word}')}: {word}\n" for word in WORDS + TAGGED) + STRUCTURES
    assert exactly(we_read(text)) == exactly(kubectl_reads(text))


def test_what_we_write_means_the_same_to_everyone(kubectl_reads):
    document = {
        "list": TEXTS,
        "mapping": {text: text for text in TEXTS},
        "others": [0, -1, 0.5, True, None, {}, [], [[1, 2], [{"a": {"b": []}, "c": ["d\ne"]}]]],
    }
    text = to_yaml(document)
    for read in (we_read, kubectl_reads, yaml.safe_load):
        assert exactly(read(text)) == exactly(document)


def test_what_we_write_is_tidy():
    document = {"a": [{"b": "--port=1", "c": ["4Gi", "y", "1e3"]}], "d": {"e": "x\ny\n"}}
    assert to_yaml(document) == (
        'a:\n- b: --port=1\n  c:\n  - 4Gi\n  - "y"\n  - "1e3"\nd:\n  e: |\n    x\n    y\n'
    )


_TEXT = st.text() | st.text(" \t\n:#-a1.e'\"")
_VALUES = st.recursive(
    _TEXT | st.booleans() | st.integers(-(2**63), 2**63 - 1),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(_TEXT, values, max_size=3),
    max_leaves=6,
)


@settings(deadline=None, derandomize=True)
@given(_VALUES)
def test_any_value_reads_back_from_yaml_and_from_json(value):
    document = {"value": value}
    assert exactly(we_read(to_yaml(document))) == exactly(document)
    assert exactly(we_read(json.dumps(document, indent="\t"))) == exactly(document)
