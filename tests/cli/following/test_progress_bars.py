import io
import re
import sys
from datetime import UTC, datetime

import pytest

from gpujob.cli.following.log_printer import LogPrinter
from gpujob.sdk.logs.lines import LogLine, Source


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True

    def rows(self):
        """What is left to see once each move up has erased the rows below it."""
        written = re.sub(r"\x1b\[\?7[hl]", "", self.buffer.getvalue().decode())
        rows = []
        for up, text in re.findall(r"\r\x1b\[(\d+)A\x1b\[J|(.*)\n", written):
            rows = rows[: -int(up)] if up else [*rows, text]
        return rows


@pytest.fixture
def open_terminal(monkeypatch):
    def open_terminal(**options):
        for name, value in {"TERM": "xterm", "NO_COLOR": "1", "LINES": "8"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "stdout", Terminal(io.BytesIO(), "utf-8"))
        return LogPrinter([], **options), sys.stdout

    return open_terminal


def line(index, text, *, passing=True):
    return LogLine(Source("job", "pod", "w", index, index, 0), datetime.now(UTC), text, passing)


@pytest.mark.parametrize("folded", [False, True])
def test_each_rank_has_one_row_under_the_lines_and_its_last_state_stays(open_terminal, folded):
    printer, terminal = open_terminal(folded=folded)
    for percent in range(100):
        printer.print(line(0, f"{percent}%"))
        printer.print(line(1, f"{percent // 2}%"))
        if percent == 50:
            printer.print(line(2, "saved", passing=False))
        printer.tick()
    assert terminal.rows() == ["[w-2] saved", "[w-0] 99%", "[w-1] 49%"]
    printer.print(line(0, "100%", passing=False))
    printer.flush()
    terminal.buffer.write(b"job failed\n")
    printer.tick()
    assert terminal.rows() == ["[w-2] saved", "[w-0] 100%", "[w-1] 49%", "job failed"]


def test_bars_take_at_most_half_of_the_screen(open_terminal):
    printer, terminal = open_terminal()
    for index in range(64):
        printer.print(line(index, "1%"))
    printer.tick()
    assert terminal.rows() == ["[w-0] 1%", "[w-1] 1%", "[w-2] 1%", "and 61 more"]


def test_a_pipe_asks_for_no_redraws(capsys):
    assert not LogPrinter([]).redraws
