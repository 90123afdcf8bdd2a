"""Ranks, attempts and GPU time."""

from datetime import timedelta

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.sdk.insight.formatting import duration
from gpujob.sdk.insight.reports.description import description_of
from gpujob.sdk.insight.reports.gpu_time import GpuTime
from gpujob.sdk.insight.reports.summaries import read_summary, summary_of
from tests.lifecycle.world import World
from tests.sdk.insight.scenes import (
    BUSY,
    NOW,
    TOO_LARGE,
    ago,
    counts,
    failure,
    job,
    pod,
    running,
    unschedulable,
    usage_of,
    waiting_for,
)
from tests.support.specs import on, short


def ranks(stored, pods):
    return description_of(stored, pods, NOW).ranks[0].indexes


def test_ranks_come_from_the_status_and_the_pods_together():
    stored = job(short(8), tasks=[counts(8, succeededIndexes="0", failedIndexes="1")])
    stuck = pod(5, node="n", waiting=PodReason("ErrImagePull"))
    assert ranks(stored, [running(2), pod(3, node="n"), pod(4), stuck]) == {
        "succeeded": "0",
        "failed": "1",
        "running": "2",
        "starting": "3",
        "waiting": "4",
        "stuck": "5",
        "no pod": "6-7",
    }


def test_the_first_cause_stands_out_among_its_victims_after_the_pods_are_gone():
    status = {"runningTime": ago(minutes=5), "tasks": [counts(8, failedIndexes="4-6")]}
    stored = job(short(8), "Failed", failures=[failure()], **status)
    assert ranks(stored, []) == {"first cause": "5", "failed": "4,6", "stopped": "0-3,7"}


@pytest.mark.parametrize(
    ("sequel", "expected"),
    [
        (lambda world: world, {"running": "0-2"}),
        (lambda world: world.edit(suspend=True), {"stopped": "0-2"}),
        (lambda world: world.fail("worker-2"), {"first cause": "2", "stopped": "0-1"}),
        (lambda world: world.fail("worker-1"), {"first cause": "1", "stopped": "0,2"}),
    ],
)
def test_a_pods_replacement_is_not_blamed_for_its_failure(sequel, expected):
    world = World(short(3, maxRetry=1, policies=[on("PodFailed", "RestartPod")])).start()
    sequel(world.wait(200).fail("worker-1").reap().start().wait(50)).reap()
    assert ranks(world.stored, list(world.pods.values())) == expected


def test_without_the_pods_no_rank_is_guessed_at():
    assert ranks(job(short(4), tasks=[counts(4, running=4)]), None) == {"running": "0-3"}
    assert ranks(job(short(4), tasks=[counts(4, running=3, pending=1)]), None) == {"unknown": "0-3"}


def test_the_current_attempt_follows_the_stored_ones():
    past = {"attempt": 0, "startTime": ago(minutes=10), "endTime": ago(minutes=6)}
    stored = job(
        short(8),
        "Running",
        attempt=1,
        runningTime=ago(minutes=5),
        attempts=[past | {"reason": "PodFailed"}],
        failures=[failure(exception="torch.OutOfMemoryError: CUDA out of memory")],
    )
    first, second = description_of(stored, [], NOW).attempts
    assert (first.outcome, first.reason) == ("lost", "OutOfMemoryError")
    assert (second.start, second.running, second.end) == (first.end, ago(minutes=5), NOW)


def test_a_suspended_jobs_attempt_does_not_grow():
    since = {
        "type": "Suspended",
        "status": "True",
        "reason": "",
        "lastTransitionTime": ago(minutes=2),
    }
    [span] = description_of(job(short(), "Aborted", conditions=[since]), [], NOW).attempts
    assert span.end == ago(minutes=2)


def halfway(**metadata):
    tasks = [counts(3, running=2, succeededIndexes="0")]
    spent = {"total": 1000, "lost": 400}
    status = {"attempt": 1, "runningTime": ago(minutes=4), "tasks": tasks, "gpuSeconds": spent}
    return job(short(3, 2), "Running", metadata=metadata, **status)


def test_gpu_time_adds_each_open_pod_once():
    pods = [
        running(0, attempt=1, phase="Succeeded", ended=ago(minutes=1)),  # In the status already.
        running(1, attempt=1),
        running(2, attempt=1, phase="Succeeded", ended=ago(minutes=3)),  # Not there yet.
        running(2, attempt=0),
        running(1, attempt=1, of="other"),
    ]
    # What an earlier release wrote off as lost was a whole attempt, and so is not known either.
    assert usage_of([halfway()], pods, "job", NOW).total == GpuTime(
        unknown=1000 + 2 * (299.5 + 120)
    )


def test_gpu_time_is_estimated_where_pods_may_not_be_listed():
    assert usage_of([halfway()], None, "job", NOW).total == GpuTime(unknown=1000 + 2 * 2 * 239.5)


def test_usage_by_label_keeps_the_jobs_that_lack_it():
    jobs = [halfway(), halfway(labels={"team": "nlp"}), halfway(labels={"team": "nlp"})]
    rows = usage_of(jobs, [], "label:team", NOW).rows
    assert [(r.key, r.jobs, r.gpu_time.total) for r in rows] == [
        (("nlp",), 2, 2000),
        (("",), 1, 1000),
    ]


@pytest.mark.parametrize("by", ["team", "label:", "job:x"])
def test_an_unknown_grouping_is_refused(by):
    with pytest.raises(ValueError, match="label:KEY"):
        usage_of([], [], by, NOW)


@pytest.mark.parametrize(
    ("status", "brief"),
    [
        (unschedulable(BUSY), "Insufficient nvidia.com/gpu (2 of 2 nodes)"),
        (unschedulable(TOO_LARGE), "Too large for any node (nvidia.com/gpu)"),
        (waiting_for("NeverFits"), "Too large for the cluster"),
        (waiting_for("QuotaExceeded", name="q", limits="a=1"), "Over the quota q (a=1)"),
        (waiting_for("ScaledToZero"), "Scaled to zero"),
    ],
)
def test_a_summary_leads_with_the_blocker(status, brief):
    assert summary_of(job(short(), **status)).message == brief


def test_a_job_from_a_newer_version_is_still_listed():
    summary = read_summary(b'{"metadata": {"name": "new"}, "spec": {}, "status": {"phase": "X"}}')
    assert summary.name == "new"
    assert summary.message.startswith("Cannot be read")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-5, "0s"), (59, "59s"), (60, "1m"), (200, "3m20s"), (659, "10m"), (90000, "1d1h")],
)
def test_a_duration_is_written_in_at_most_two_units_and_never_negative(seconds, text):
    assert duration(timedelta(seconds=seconds)) == text
