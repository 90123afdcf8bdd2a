"""GPU time, shared among the days on which it was spent."""

import time
from datetime import UTC, datetime

import pytest

from gpujob.sdk.insight.reports.usage import account_of, summed
from tests.sdk.insight.scenes import job
from tests.support.specs import short

NOW = datetime(2030, 3, 20, tzinfo=UTC)
SPENT = {"total": 9001, "lost": 1000, "useful": 6001, "repeated": 500, "recovery": 500}


@pytest.fixture(autouse=True)
def _two_hours_east_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


def at(day, hour):
    return f"2030-03-{day:02}T{hour:02}:00:00+02:00"


def days(since=None, created=None, **status):
    metadata = {"creationTimestamp": created or at(1, 0)}
    stored = job(short(1, 1), "Succeeded", metadata=metadata, gpuSeconds=SPENT, **status)
    usage = summed([account_of(stored, [], NOW)], "day", since)
    return {row.key[0]: row.gpu_time.total for row in usage.rows}, usage


def test_days_get_shares_by_local_midnight_and_waits_get_none():
    first = {"startTime": at(1, 0), "runningTime": at(2, 23), "endTime": at(3, 1)}
    attempts = [{"attempt": 0, "reason": "Suspended", **first}]
    status = {"attempt": 1, "runningTime": at(9, 5), "completionTime": at(9, 7)}
    found, usage = days(attempts=attempts, **status)
    assert found == pytest.approx(
        {"2030-03-09": 4500, "2030-03-03": 2250, "2030-03-02": 2250}, abs=2
    )
    assert (usage.total.total, usage.total.useful, usage.total.lost) == (9001, 6001, 1000)
    since = datetime.fromisoformat(at(3, 12))
    assert [*days(since, attempts=attempts, **status)[0]] == ["2030-03-09", "2030-03-03"]


def test_attempts_that_the_status_has_dropped_count_before_the_first_that_it_has():
    status = {"startTime": at(3, 0), "runningTime": at(3, 0), "completionTime": at(3, 1)}
    found, _ = days(attempt=30, secondsRun=3 * 3600, **status)
    assert found == pytest.approx({f"2030-03-0{day}": 3000 for day in (1, 2, 3)}, abs=2)


def test_a_job_that_held_gpus_and_never_ran_counts_on_its_last_day():
    assert days(completionTime=at(5, 1))[0] == {"2030-03-05": 9001}
