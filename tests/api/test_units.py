from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpujob.api.units import (
    format_indexes,
    format_quantity,
    parse_duration,
    parse_indexes,
    parse_quantity,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("1m250ms", 60.25)],
)
def test_a_duration_is_parsed_with_fractions_and_several_units(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


def test_an_endless_duration_can_still_be_added_to_a_date():
    assert parse_duration("9" * 31 + "h") == timedelta(days=36500)


@pytest.mark.parametrize(
    ("quantity", "value"),
    [
        *[(2, "2"), (0.5, "0.5"), ("500m", "0.5"), ("+.5", "0.5"), ("100n", "1e-7")],
        *[
            ("1k", "1000"),
            ("1Ki", "1024"),
            ("1.5Gi", "1610612736"),
            ("1e3", "1000"),
            ("1E", "1e18"),
        ],
    ],
)
def test_a_quantity_is_parsed_exactly_with_any_suffix(quantity, value):
    assert parse_quantity(quantity) == Decimal(value)


@pytest.mark.parametrize("text", ["", "4GB", "1K", "1 Gi", "1e", "two", "1e999", True, None, []])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


def test_quantities_are_written_whole_or_in_thousandths():
    assert [format_quantity(Decimal(n)) for n in ("2.0", "1e3", "0.25")] == ["2", "1000", "250m"]


def test_indexes_are_written_as_ranges():
    assert format_indexes({9, 0, 1, 2, 3, 4, 5, 6}) == "0-6,9"


@given(st.sets(st.integers(0, 40)))
def test_indexes_read_back(indexes):
    assert parse_indexes(format_indexes(indexes)) == indexes
