from datetime import timedelta

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.api.reasons.stacks import Frame, PodStacks, RankStack
from gpujob.sdk.insight.why.evidence import LastLine
from tests.sdk.insight.scenes import (
    NOW,
    ago,
    commands_of,
    counts,
    explained,
    facts_of,
    failure,
    job,
    running,
    why,
)
from tests.support.specs import short


def failed(*failures, **status):
    return job(short(8), "Failed", failures=failures, **{"reason": "PodFailed", **status})


@pytest.mark.parametrize(
    ("fields", "summary"),
    [
        ({}, "Pod train-worker-5 failed first."),
        ({"rank": 43}, "Rank 43 failed first."),
        ({"tiedWith": ["train-worker-2"]}, "Pod train-worker-5 failed, in a tie for first."),
        ({"reason": "OOMKilled"}, "Pod train-worker-5 ran out of memory."),
        (
            {"diagnosis": "GpuOutOfMemory", "memoryAsked": "2.00 GiB"},
            "Pod train-worker-5 ran out of GPU memory, asking for 2.00 GiB more.",
        ),
        (
            {"exception": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"},
            "Pod train-worker-5 ran out of GPU memory, asking for 2 GiB more.",
        ),
        ({"reason": "CrashLoop"}, "Pod train-worker-5 kept crashing."),
        ({"reason": "NeverStarted"}, "Pod train-worker-5 never started on its node."),
        (
            {"reason": "NodePressure"},
            "Pod train-worker-5 kept being evicted by nodes that ran short.",
        ),
        ({"reason": "NodeLost"}, "Pod train-worker-5 lost its node."),
        ({"reason": "Stalled", "message": "No pod logged"}, "It hung: no pod logged."),
    ],
)
def test_the_first_cause_is_the_headline(fields, summary):
    assert [finding.summary for finding in why(failed(failure(**fields)))] == [summary]


@pytest.mark.parametrize(
    ("fields", "is_named"),
    [
        ({"exception": "ModuleNotFoundError: No module named 'torch'"}, True),
        ({"exception": "RuntimeError: The NVIDIA driver on your system is too old"}, True),
        ({"exitCode": 128, "message": 'exec: "python": executable file not found in $PATH'}, True),
        ({"exitCode": 127}, True),
        ({"exception": "ZeroDivisionError: division by zero"}, False),
    ],
)
def test_a_replaced_entrypoint_is_named_where_it_could_be_the_cause(fields, is_named):
    def names_it(**spec):
        failures = [failure(**fields)]
        stored = job(short(8) | spec, "Failed", failures=failures, reason="PodFailed")
        return any("--keep-entrypoint" in step.advice for step in why(stored)[0].steps)

    assert names_it(command=["python"]) == is_named
    assert not names_it(command=["python"], keepEntrypoint=True)
    assert not names_it(command=[])


def test_a_faulty_gpu_is_named():
    [finding] = why(failed(failure(diagnosis="GpuFault")))
    assert facts_of(finding)["Fault"] == "The node's GPU or its driver is faulty"


def test_the_log_is_offered_only_while_the_pod_exists():
    kept = running(5, phase="Failed", failure=PodReason("Error"))
    assert commands_of(why(failed(failure()), pods=[kept])[0]) == ["gpujob logs train --rank 5"]
    assert commands_of(why(failed(failure()), pods=[])[0]) == []


def test_after_a_restart_the_kept_log_is_offered():
    restarted = job(short(), "Running", attempt=1, failures=[failure()])
    assert "gpujob logs train --attempt 0" in [c for f in why(restarted) for c in commands_of(f)]


def test_a_node_that_keeps_failing_is_pointed_out_and_so_is_the_spent_budget():
    crashes = [failure(attempt=attempt, exception="CUDA error: ECC") for attempt in range(3)]
    spent = "Pod train-worker-5 failed, and maxRetry (2) allows no further restart"
    cause, budget = why(failed(*crashes, attempt=2, retryCount=2, message=spent))
    assert facts_of(cause)["Pattern"] == "3 of the last 3 incidents were like this, all on node-1"
    assert budget.summary == f"{spent}."


@pytest.mark.parametrize(
    ("phase", "reason"),
    [("Succeeded", ""), ("Failed", "DeadlineExceeded"), ("Terminated", "Requested")],
)
def test_a_failure_that_the_job_survived_is_not_why_it_ended(phase, reason):
    assert explained(job(short(), phase, reason=reason, failures=[failure()])).first_cause is None


def test_a_restart_shows_its_cause_and_its_next_try():
    backoff = {"failures": 6, "until": NOW + timedelta(seconds=16)}
    cause, wait = why(job(short(8), "Restarting", attempt=1, failures=[failure()], backoff=backoff))
    assert cause.summary == "In attempt 0, pod train-worker-5 failed first."
    assert facts_of(wait) == {"Next try": "in 16s"}


def listened_to(*seconds, stacks=(), **spec):
    """Each rank last logged so long ago, or never."""
    status = {"runningTime": ago(hours=1), "tasks": [counts(len(seconds), running=len(seconds))]}
    pods = [running(index) for index in range(len(seconds))]
    lines = [
        LastLine(pod, quiet and ago(seconds=quiet), f"line of {pod.index}")
        for pod, quiet in zip(pods, seconds, strict=True)
    ]
    stored = job(short(len(pods), **spec), "Running", **status)
    [finding] = why(stored, pods=pods, last_lines=lines, stacks=stacks)
    return finding


def test_one_rank_that_talks_is_enough():
    finding = listened_to(3, 3000, None)
    assert finding.summary == "3 of 3 pods are running."
    assert facts_of(finding)["Latest"] == "train-worker-0, 3s ago:; line of 0"
    assert facts_of(finding)["No output"] == "train-worker-2"


def reading(outside, steps=0):
    """The stacks of three ranks, of which all but one are in a collective."""
    at = Frame("train.py", 9, "load")
    ranks = [RankStack(int(i == outside), True, i != outside, i, at, (), steps) for i in range(3)]
    return [PodStacks(f"train-worker-{i}", i, [rank]) for i, rank in enumerate(ranks)]


def test_in_silence_the_suspect_is_the_rank_outside_the_collective_and_not_the_one_that_logs():
    finding = listened_to(600, None, None, stacks=[reading(1), reading(1)])
    assert finding.summary == "It may be hung: no pod has logged for 10m."
    assert facts_of(finding)["Ranks"] == "Rank 1 was not in the collective, at train.py:9 in load."
    assert commands_of(finding) == ["gpujob logs train --rank 1", "gpujob restart train"]


@pytest.mark.parametrize("stacks", [[], [reading(1), reading(2)]], ids=["none", "moving"])
def test_without_stacks_that_agree_no_rank_is_suspected(stacks):
    finding = listened_to(600, 601, None, stacks=stacks)
    assert "cannot be told" in facts_of(finding)["Ranks"]
    assert commands_of(finding) == ["gpujob restart train"]


def test_a_silent_job_whose_ranks_make_steps_is_not_suspected():
    finding = listened_to(600, None, None, stacks=[reading(1, steps=5), reading(1, steps=6)])
    assert (finding.topic, "making steps" in facts_of(finding)["Note"]) == ("Phase", True)


def test_a_short_stall_timeout_makes_silence_suspicious_sooner():
    assert listened_to(40).topic == "Phase"
    assert listened_to(40, stallTimeout="1m").topic == "Silent"


def test_a_job_that_never_logged_is_silent_since_it_began():
    assert listened_to(None).summary == "It may be hung: no pod has logged for 1h."
    assert "rotated" in facts_of(listened_to(None))["Note"]


def test_a_held_job_counts_the_gpus_of_its_spares():
    spec = short(3, 2, recovery={"mode": "InPlace", "spares": 1, "holdOnFailure": "10m"})
    hold = {"since": ago(minutes=1), "until": ago(minutes=-9), "gpus": 6}
    held = job(spec, "Held", hold=hold, spares={"running": 1}, failures=[failure()])
    assert "keeps its pods and 8 GPUs" in why(held)[-1].summary
