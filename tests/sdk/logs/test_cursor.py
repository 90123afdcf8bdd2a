"""Lines from bytes, however the bytes are cut and however often the connection is."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.sdk.logs.cursor import Cursor

START = datetime(2030, 1, 1, tzinfo=UTC)


def stamped(milliseconds, text):
    time = START + timedelta(milliseconds=milliseconds)
    return time, f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + text


def served(log, since):
    return b"".join(line for time, line in log if since is None or time >= since)


def texts(lines):
    return [line.text for line in lines]


def read(*chunks):
    cursor = Cursor()
    return texts([*(line for chunk in chunks for line in cursor.feed(chunk, 0)), *cursor.finish()])


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"a\n", ["a"]),
        (b"\n", [""]),
        (b"a\r\n", ["a"]),
        (b"\r\n", [""]),
        (b"no end", ["no end"]),
        (b"\r 1%\r50%\r100%\n", ["100%"]),
        (b"1%\r2%\r", ["2%"]),
        (b"\r1%\x1b[A\n\r2%\x1b[A\n\r3%\x1b[A\r4%\n", ["4%"]),
        (b"\r1%\x1b[A\x1b[A\n\n\r2%\x1b[A\x1b[A", ["2%"]),
        (b"\r1%\x1b[A\n\r  \r\x1b[Aloss 3\n\r2%\x1b[A\n", ["loss 3", "2%"]),
        (b"\xff\xc3\xa9\xc3", ["\ufffdé\ufffd"]),
        (b"2030-01-01T00:00:00Z mine\n", ["2030-01-01T00:00:00Z mine"]),
    ],
)
def test_a_line_shows_its_last_redraw_however_its_bytes_are_cut(written, shown):
    data = stamped(0, written)[1]
    assert read(data) == shown
    assert read(*(bytes([byte]) for byte in data)) == shown


def test_an_endless_line_is_passed_on_in_pieces():
    cursor = Cursor()
    pieces = texts(cursor.feed(stamped(0, b"x" * 200_000)[1], 0))
    assert len(pieces) == 3
    assert "".join(pieces + texts(cursor.finish())) == "x" * 200_000


def test_a_progress_bar_is_shown_every_few_seconds():
    cursor = Cursor()
    cursor.feed(stamped(0, b"")[1], 0)
    shown = [line for second in range(12) for line in cursor.feed(b"%d%%\r" % second, second)]
    assert texts(shown + cursor.feed(b"\n", 12)) == ["5%", "10%", "11%"]


def test_for_a_terminal_each_chunk_brings_the_present_state_and_the_last_one_stays():
    cursor = Cursor(redraws=True)
    chunks = [stamped(0, b"\r10%")[1], b"\r20%\r30%", b"\r4", b"0%\r", b"\n"]
    assert [[(line.text, line.is_passing) for line in cursor.feed(c, 0)] for c in chunks] == [
        [("10%", True)],
        [("30%", True)],
        [("30%", True)],
        [("40%", True)],
        [("40%", False)],
    ]


def test_a_complaint_from_the_node_is_shown_once():
    cursor, shown = Cursor(), []
    for _ in range(3):
        cursor.rewind()
        shown += cursor.feed(b"unable to retrieve container logs", 0) + cursor.finish()
    assert texts(shown) == ["unable to retrieve container logs"]


def test_reading_goes_on_when_the_place_was_rotated_away():
    cursor = Cursor()
    cursor.feed(stamped(0, b"old\n")[1], 0)
    cursor.rewind()
    assert texts(cursor.feed(stamped(1, b"new\n")[1], 0)) == ["new"]


def test_lines_out_of_order_are_neither_lost_nor_repeated():
    log = [stamped(5, b"a\n"), stamped(3, b"b\n"), stamped(4, b"c\n")]
    cursor = Cursor()
    cursor.feed(served(log[:2], None), 0)
    cursor.rewind()
    assert texts(cursor.feed(served(log, cursor.since), 0)) == ["c"]


@settings(deadline=None, database=None, derandomize=True)
@given(
    lines=st.lists(st.tuples(st.sampled_from([0, 0, 1, 600]), st.text("aé\r ", max_size=5))),
    cuts=st.lists(st.integers(0, 300)),
)
def test_cut_connections_change_nothing(lines, cuts):
    log, now = [], 0
    for pause, text in lines:
        now += pause
        log.append(stamped(now, f"{text}\n".encode()))
    cursor, shown = Cursor(), []
    for cut in [*cuts, None]:
        data = served(log, cursor.since)[:cut]
        cursor.rewind()
        shown += cursor.feed(data, 0)
    assert texts(shown) == read(served(log, None))


@settings(deadline=None, database=None, derandomize=True)
@given(
    lines=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, -1]),
            st.sampled_from(
                [b"a b\n"] * 5 + [b"\n", b"\x1b[1mc\n", b"d\r", b"e\x1b[A\n", b"f\ng\n"]
            ),
        )
    ),
    size=st.integers(1, 200),
)
def test_the_short_cut_for_plain_lines_changes_nothing(lines, size):
    data, now = b"", 0
    for pause, text in lines:
        data += stamped(now := now + pause, text)[1]
    quick, slow = Cursor(), Cursor()
    slow._plain_lines = lambda _: []
    for end in len(data) // 2, len(data):  # The second connection repeats the first.
        for start in range(0, end, size):
            chunk = data[start : min(start + size, end)]
            assert quick.feed(chunk, 0) == slow.feed(chunk, 0)
        quick.rewind()
        slow.rewind()
