from datetime import UTC, datetime

import pytest

import gpujob
from gpujob.inpod.supervisor import protocol
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.cursor import RawLine
from gpujob.sdk.logs.lines import Source


@pytest.mark.parametrize("is_supervised", [False, True])
def test_the_stacks_are_shown_once_and_as_text(is_supervised):
    texts = ["[gpujob]   train.py:9 in <module>", protocol.stacks_line(1, [])]
    texts.append(f"unfinished{protocol.stacks_line(2, [])}")
    attempts = Attempts(gpujob.job(["true"]), Source("j", "p", "worker", 0, 0, 0), is_supervised)
    shown = attempts.divide(RawLine(datetime.now(UTC), text) for text in texts)
    assert [line.text for line in shown] == [texts[0], "unfinished"]
