import pytest

from gpujob.api.facts.kept_logs import key_prefix, unpack, what_fits


@pytest.mark.parametrize(("size", "latest"), [(100, 40), (200_000, 3), (600_000, 1)])
def test_the_first_logs_and_the_latest_stay_within_bounds(size, latest):
    data = {}
    for attempt in range(120):
        data = what_fits(data, {key_prefix(attempt): "x" * size})
    first = [0, 1] if latest > 1 else []
    assert sorted(data) == [key_prefix(n) for n in [*first, *range(120 - latest, 120)]]


def test_a_stored_log_is_never_replaced():
    assert what_fits({"key": "whole"}, {"key": "late"}) == {"key": "whole"}


@pytest.mark.parametrize("value", ["", "!", "aGVsbG8=", "eJzLSM3JyQcABiwCFQ=="])
def test_a_spoilt_log_is_no_log(value):
    assert unpack(value) is None
