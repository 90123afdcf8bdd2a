from datetime import UTC, datetime

import pytest

from gpujob import Failure
from gpujob.api.reasons.first_cause import format_failure

NOW = datetime(2030, 1, 1, tzinfo=UTC)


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
