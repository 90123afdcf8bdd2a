import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.api.printable import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\x1b[2J\x9b3A", "red"),
        ("\x1b]0;title\x07a\x1b]52;c;aGk=\x1b\\b", "ab"),
        ("\x1bc\x1b(0a\x07\x08\x00", "a"),
        ("1%\r2%\r\nnext\n", "2%\nnext\n"),
        ("a\u202eb", "ab"),
        ("a\tb 損失 👩\u200d🔬", "a\tb 損失 👩\u200d🔬"),
    ],
)
def test_escape_codes_and_redraws_are_dropped_and_plain_text_stays(text, shown):
    assert printable(text) == shown


@settings(deadline=None, database=None, derandomize=True)
@given(st.text(st.characters(max_codepoint=0xA0) | st.sampled_from("\x1b[]\ud800")))
def test_no_control_character_survives(text):
    kinds = {unicodedata.category(c) for c in printable(text) if c not in "\t\n"}
    assert kinds.isdisjoint({"Cc", "Cs"})
