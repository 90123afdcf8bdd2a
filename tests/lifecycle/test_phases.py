"""Every cell of the phase table."""

import pytest

from gpujob.api.types.status import Phase
from tests.lifecycle.test_hold import held
from tests.lifecycle.world import World
from tests.support.specs import on, task

CODES = {
    "RestartJob": 11,
    "RestartTask": 12,
    "RestartPartition": 13,
    "RestartPod": 14,
    "AbortJob": 15,
    "TerminateJob": 16,
    "CompleteJob": 17,
    "ResumeJob": 18,
    "Ignore": 19,
}
SPEC = {
    "maxRetry": 5,
    "policies": [on(code, action) for action, code in CODES.items()],
    "tasks": [
        task("a", 4, partitionPolicy={"totalPartitions": 2, "partitionSize": 2}),
        task("b", 2),
    ],
}
WAYS_THERE = {
    "Pending": lambda w: w.start("a-0", "a-1", "a-2", "a-3", "b-0"),
    "Running": lambda w: w.start(),
    "Restarting": lambda w: w.start().fail("b-1", code=CODES["RestartTask"]),
    "Held": lambda _: held(),
    "Aborting": lambda w: w.start().request("AbortJob"),
    "Aborted": lambda w: w.start().request("AbortJob").reap(),
    "Terminating": lambda w: w.start().request("TerminateJob"),
    "Terminated": lambda w: w.start().request("TerminateJob").reap(),
    "Completing": lambda w: w.start().request("CompleteJob"),
    "Succeeded": lambda w: w.start().request("CompleteJob").reap(),
    "Failed": lambda w: w.start().edit(maxRetry=0).fail("b-1"),
}

# A dot means that the phase stays.
REQUESTS = """
             RestartJob  AbortJob  TerminateJob  CompleteJob  ResumeJob
Pending      Restarting  Aborting  Terminating   Completing   .
Running      Restarting  Aborting  Terminating   Completing   .
Restarting   Restarting  Aborting  Terminating   Completing   .
Held         Running     Aborting  Terminating   Completing   .
Aborting     .           .         Terminating   Completing   Restarting
Aborted      .           .         Terminated    Succeeded    Pending
Terminating  .           .         .             .            .
Completing   .           .         .             .            .
Terminated   .           .         .             .            .
Succeeded    .           .         .             .            .
Failed       .           .         .             .            .
"""
POLICIES = """
           RestartJob RestartTask RestartPartition RestartPod AbortJob TerminateJob CompleteJob
Pending    Restarting Restarting  Restarting       Pending    Aborting Terminating  Completing
Running    Restarting Restarting  Restarting       Pending    Aborting Terminating  Completing
Restarting Restarting Restarting  Restarting       Restarting Aborting Terminating  Completing
"""


def cells(table):
    header, *rows = (line.split() for line in table.strip("\n").splitlines())
    return [
        (phase, action, phase if after == "." else after)
        for phase, *row in rows
        for action, after in zip(header, row, strict=True)
    ]


def world_in(phase):
    world = WAYS_THERE[phase](World(SPEC))
    assert world.phase == phase
    return world


def test_the_tables_cover_every_phase():
    assert {phase for phase, _, _ in cells(REQUESTS)} == set(WAYS_THERE) == set(Phase)


@pytest.mark.parametrize(("phase", "action", "after"), cells(REQUESTS))
def test_a_request_leads_to_the_tables_phase_and_spends_no_retry(phase, action, after):
    world = world_in(phase)
    retries = world.status.retry_count
    world.request(action)
    assert world.phase == after
    assert world.status.last_request_id == world.spec["request"]["id"]
    assert world.status.retry_count == retries


@pytest.mark.parametrize(("phase", "action", "after"), cells(POLICIES))
def test_a_policy_leads_to_the_tables_phase_and_only_a_restart_spends_a_retry(phase, action, after):
    world = world_in(phase)
    retries = world.status.retry_count
    world.wait(200).fail("a-0", code=CODES[action])  # Late enough not to back off.
    assert world.phase == after
    assert world.status.retry_count == retries + action.startswith("Restart")


@pytest.mark.parametrize("action", ["ResumeJob", "Ignore"])
@pytest.mark.parametrize("phase", ["Pending", "Running", "Restarting"])
def test_a_policy_that_does_nothing_leaves_the_pod_failed(phase, action):
    world = world_in(phase).fail("a-0", code=CODES[action])
    assert world.phase == phase
    assert world.status.tasks[0].failed_indexes == "0"
    assert {"a-0", "a-1"} <= set(world.names)


@pytest.mark.parametrize("action", CODES)
@pytest.mark.parametrize("phase", ["Aborting", "Terminating", "Completing", "Failed"])
def test_a_pod_that_fails_while_the_job_stops_is_no_incident(phase, action):
    world = world_in(phase)
    before = world.counts, len(world.status.failures)
    world.fail("a-0", code=CODES[action])
    assert (world.phase, world.counts, len(world.status.failures)) == (phase, *before)


@pytest.mark.parametrize(
    ("phase", "after"),
    [
        ("Restarting", "Pending"),
        ("Aborting", "Aborted"),
        ("Terminating", "Terminated"),
        ("Completing", "Succeeded"),
    ],
)
def test_a_passing_phase_lasts_until_its_pods_have_stopped(phase, after):
    world = world_in(phase).wait(20)
    assert world.phase == phase
    assert world.status.message.endswith("waiting for its pods to stop")
    assert world.reap().phase == after


@pytest.mark.parametrize(
    ("action", "kept"),
    [
        ("RestartJob", []),
        ("RestartTask", ["b-0", "b-1"]),
        ("RestartPartition", ["a-2", "a-3", "b-0", "b-1"]),
        ("RestartPod", ["a-1", "a-2", "a-3", "b-0", "b-1"]),
        ("AbortJob", ["a-0", "a-1", "a-2", "a-3", "b-0", "b-1"]),
        ("TerminateJob", ["a-0", "a-1", "a-2", "a-3", "b-0", "b-1"]),
        ("CompleteJob", ["a-0", "a-1", "a-2", "a-3", "b-0", "b-1"]),
    ],
)
def test_a_restart_replaces_only_the_pods_in_its_scope_and_an_ending_keeps_all(action, kept):
    world = world_in("Running").succeed("b-1")
    before = world.uids()
    world.fail("a-0", code=CODES[action]).reap()
    assert [name for name, uid in before.items() if world.uids().get(name) == uid] == kept
    assert len(world.pods) == 6
    assert all(pod.has_ended for pod in world.pods.values()) != action.startswith("Restart")


@pytest.mark.parametrize(
    ("phase", "true"),
    [
        ("Running", set()),
        ("Aborted", {"Suspended"}),
        ("Terminated", {"Finished"}),
        ("Succeeded", {"Complete", "Finished"}),
        ("Failed", {"Failed", "Finished"}),
    ],
)
def test_the_true_conditions_and_the_completion_time_follow_the_phase(phase, true):
    status = world_in(phase).status
    assert {c.type for c in status.conditions if c.status == "True"} == true
    assert (status.completion_time is not None) == ("Finished" in true)
