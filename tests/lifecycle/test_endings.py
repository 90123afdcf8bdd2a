"""A job that ends keeps its pods for their logs, and accounts for their GPU time."""

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.sdk.insight.reports.gpu_time import gpu_time
from gpujob.sdk.insight.reports.timeline import spans
from tests.lifecycle.world import World
from tests.support.specs import on, short

ENDINGS = {
    "failed": ({}, lambda world: world.fail("worker-0")),
    "terminated": ({}, lambda world: world.request("TerminateJob")),
    "completed": ({}, lambda world: world.request("CompleteJob")),
    "aborted": ({}, lambda world: world.request("AbortJob")),
    "suspended": ({}, lambda world: world.edit(suspend=True)),
    "deadline": ({"activeDeadlineSeconds": 5}, lambda world: world.wait(5)),
    "minSuccess": ({"minSuccess": 1}, lambda world: world.succeed("worker-0")),
}


@pytest.mark.parametrize(("spec", "end"), ENDINGS.values(), ids=ENDINGS)
def test_pods_that_ran_are_stopped_and_those_that_never_started_go(spec, end):
    world = end(World(short(3, 1, **spec)).start("worker-0", "worker-1"))
    assert (world.names, world.left_running) == (["worker-0", "worker-1"], [])
    world.reap().wait(3600)
    assert [pod.has_ended for pod in world.pods.values()] == [True, True]
    assert (world.counts, world.status.timers, world.plan.wake_at) == ((0, 0, 0), (), None)


def test_a_container_that_waits_to_run_again_has_a_log():
    world = World(short()).change("job", node="n", restarts=2, waiting=PodReason("BackOff"))
    assert world.request("TerminateJob").pods["job"].told_to_stop


def test_a_stopped_pod_is_no_incident_and_resuming_replaces_it():
    world = World(short(2, 1)).start().edit(suspend=True).fail("worker-0", code=143)
    assert world.phase == "Aborting"
    world.edit(suspend=False).reap()
    assert (world.counts, world.status.failures) == ((1, 0, 0), ())
    assert [pod.attempt for pod in world.pods.values()] == [1, 1]


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_pod_that_does_not_obey_is_deleted_and_waited_for_only_once(is_lost):
    world = World(short()).start().request("TerminateJob").wait(89)
    world.lost_nodes = {"node-job"} if is_lost else set()
    assert (world.phase, world.names) == ("Terminating", ["job"])
    world.wait(1)
    if is_lost:
        assert (world.phase, world.pods) == ("Terminated", {})
    else:
        assert (world.names, world.status.waiting.reason) == ([], "StuckTerminating")


def test_a_turn_lasts_until_the_stopped_pods_have_ended():
    world = World(short(2, concurrency={"group": "g", "limit": 1})).observe(is_next=True)
    assert world.start().fail("worker-0").status.has_turn
    assert not world.reap().status.has_turn


@pytest.mark.parametrize(
    ("policy", "end", "is_lost"),
    [
        (None, lambda world: world.edit(suspend=True).reap().edit(suspend=False), False),
        (None, lambda world: world.scale("worker", 3), False),
        (None, lambda world: world.edit(image="other"), False),
        (None, lambda world: world.request("RestartJob"), False),
        (None, lambda world: world.request("TerminateJob"), False),
        (None, lambda world: world.succeed("worker-0", "worker-1").edit(image="other"), False),
        ("CompleteJob", lambda world: world.fail("worker-0").reap().edit(image="other"), False),
        (None, lambda world: world.fail("worker-0"), True),
        (None, lambda world: world.fail("worker-0").edit(image="other"), True),
        (None, lambda world: world.evict("worker-0"), True),
        ("TerminateJob", lambda world: world.fail("worker-0"), True),
        ("AbortJob", lambda world: world.fail("worker-0").reap().request("ResumeJob"), True),
    ],
)
def test_only_a_fault_loses_gpu_time_and_the_timeline_agrees(policy, end, is_lost):
    spec = short(2, 1, policies=[on("PodFailed", policy)] if policy else [])
    world = end(World(spec, fixed_membership=True).start().wait(100)).reap()
    (ended,) = world.status.gpu_seconds.unsplit
    assert gpu_time(world.job, [], world.now).total == pytest.approx(200, abs=1)
    assert ended.is_fault == is_lost
    assert (spans(world.stored, world.now)[0].outcome == "lost") == is_lost
