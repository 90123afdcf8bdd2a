import unicodedata
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob import Failure
from gpujob.api.printable import printable
from gpujob.api.reasons.first_cause import format_failure

NOW = datetime(2030, 1, 1, tzinfo=UTC)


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


def test_a_failure_shows_its_rank_pod_node_exception_ties_and_last_lines():
    failure = Failure(
        attempt=2,
        reason="Error",
        time=NOW,
        pod="train-worker-1",
        node="n7",
        exit_code=1,
        message="one\ntwo\n\x1b[31mthree\n",
        rank=13,
        exception="ValueError: nan",
        tied_with=("train-worker-0",),
    )
    assert format_failure(failure, last_lines=2).splitlines() == [
        "First cause: rank 13 in pod train-worker-1 on node n7, exit code 1 (Error), in attempt 2",
        "  ValueError: nan",
        "  Tied with train-worker-0, which failed in the same second",
        "  | two",
        "  | three",
    ]


@pytest.mark.parametrize(
    ("diagnosis", "asked", "words"),
    [
        ("GpuOutOfMemory", "2.00 GiB", "The GPU ran out of memory when asked for 2.00 GiB more"),
        ("GpuOutOfMemory", "", "The GPU ran out of memory"),
        ("GpuFault", "", "The node's GPU or its driver is faulty"),
    ],
)
def test_a_diagnosis_comes_first(diagnosis, asked, words):
    failure = Failure(0, "Error", NOW, exception="E", diagnosis=diagnosis, memory_asked=asked)
    assert format_failure(failure).splitlines()[1:] == [f"  {words}", "  E"]


def test_a_failure_with_no_pod_is_the_jobs_and_takes_one_line():
    assert (
        format_failure(Failure(0, "Stalled", NOW)) == "First cause: the job, Stalled, in attempt 0"
    )
