"""New code within a run, and holding a failed job's pods for it."""

import random

import pytest
from msgspec.structs import replace

from gpujob.api.facts.history import record_of
from gpujob.api.facts.milestones import latest_milestone
from gpujob.api.pods.placement import Placement
from gpujob.api.pods.record import PodReason
from gpujob.controller.message import message_body
from gpujob.lifecycle.deletion import status_at_deletion
from gpujob.sdk.insight.reports.gpu_time import gpu_time
from gpujob.sdk.insight.reports.summaries import summary_of
from gpujob.sdk.insight.reports.timeline import spans
from tests.lifecycle import test_spares
from tests.lifecycle.in_place_world import IN_PLACE, SupervisedWorld
from tests.lifecycle.spares_world import SparesWorld
from tests.lifecycle.test_histories import FlakyController, Harm, check_at_rest
from tests.lifecycle.world import World
from tests.support.specs import short

CODE = {"code": {"digest": "a", "parts": 1}}


def spec(replicas=2, recovery=(), **fields):
    recovery = {"mode": "InPlace", "holdOnFailure": "15m", **dict(recovery)}
    return short(replicas, gpus=4, **IN_PLACE | CODE | {"recovery": recovery} | fields)


def held(**fields):
    return SupervisedWorld(spec(**fields)).start().wait(100).crash("worker-1", 7)


def snapshots(world):
    return [span.snapshot for span in spans(world.stored, world.now)]


def test_new_code_and_a_new_command_take_one_attempt_of_the_same_run_in_the_same_pods():
    world = SupervisedWorld(spec()).start()
    pods, revision = world.uids(), world.status.revision
    world.send("b")
    world.edit(code={"digest": "c", "parts": 1})  # As with kubectl, and so with no request.
    world.edit(firstCommand=world.spec["command"], command=["python", "other.py"])
    world.edit(setupRun=1)
    assert (world.phase, world.counts, world.uids()) == ("Running", (4, 0, 0), pods)
    assert (world.status.revision, snapshots(world)) == (revision, [*"abccc"])
    assert {past.reason for past in world.status.attempts} == {"NewCode"}
    order = world.pods["worker-0"].order
    assert (order.snapshot, order.setup_run, order.grace) == ("c", 1, 30)


def test_a_large_snapshot_gets_longer_to_reach_the_pods():
    world = SupervisedWorld(spec()).start()
    pods, world.frozen = world.uids(), {"worker-1"}
    world.edit(code={"digest": "b", "parts": 10})
    assert (world.wait(590).status.waiting.reason, world.uids()) == ("Gathering", pods)
    assert world.wait(90).status.in_place.fallback == "NoAnswer"


def test_a_job_with_new_pods_or_none_gets_new_code_too():
    world = World(short(2, **CODE, command=["true"])).start()
    world.edit(code={"digest": "b", "parts": 1}).reap().start()
    world.edit(suspend=True).reap().edit(code={"digest": "c", "parts": 1})
    assert (world.phase, snapshots(world)) == ("Aborted", [*"ab"])
    world.edit(suspend=False).reap().start().succeed("worker-0", "worker-1")
    world.edit(code={"digest": "d", "parts": 1})
    assert (world.phase, snapshots(world)) == ("Succeeded", [*"abc"])


def test_an_earlier_releases_status_is_no_sign_of_new_code():
    world = SupervisedWorld(spec()).start()
    world.stored = replace(world.stored, status=replace(world.status, snapshot="", program=""))
    assert (world.settle().counts, snapshots(world)) == ((0, 0, 0), ["a"])


def test_a_held_job_ends_its_ranks_and_goes_on_in_the_same_pods_however_often():
    world = held()
    pods = world.uids()
    for attempt, digest in enumerate("bcde"):  # Three first causes in a row would blame the node.
        assert (world.phase, world.counts, world.training()) == ("Held", (attempt, 0, 0), [])
        world.wait(60).send(digest)
        assert (world.phase, world.uids(), world.status.hold) == ("Running", pods, None)
        world.wait(10).crash("worker-1")
    time = gpu_time(world.job, [], world.wait(5).now)
    assert (time.held, time.total) == (8 * 245, pytest.approx(8 * 385, abs=20))
    assert world.status.seconds_run == 140


def test_when_the_time_is_up_the_job_fails_as_it_would_have():
    world = held().wait(899)
    assert (world.phase, len(world.names)) == ("Held", 2)
    assert [event.reason for event in world.wait(1).reap().events] == ["Held", "Failed"]
    plain = held(recovery={"holdOnFailure": None}).reap()
    same = ["phase", "attempt", "reason", "message", "cause", "failures", "tasks", "seconds_run"]
    assert [getattr(world.status, f) for f in same] == [getattr(plain.status, f) for f in same]
    assert {name: pod.failure.exit_codes for name, pod in world.pods.items()} == {
        name: pod.failure.exit_codes for name, pod in plain.pods.items()
    }
    assert world.status.gpu_seconds.total - plain.status.gpu_seconds.total == 8 * 900
    assert world.status.gpu_seconds.held == 8 * 900


def test_retries_come_first_and_a_deadline_cuts_the_hold_short():
    world = held(maxRetry=1, activeDeadlineSeconds=300)
    assert (world.phase, world.counts) == ("Running", (1, 1, 0))
    assert world.crash("worker-0").wait(199).phase == "Held"
    assert (world.wait(1).phase, world.status.reason) == ("Failed", "PodFailed")


def test_a_pod_lost_meanwhile_is_no_incident_and_with_the_last_the_job_fails():
    world = held().change("worker-1", address="10.0.0.1").wait(10).evict("worker-0").reap().wait(10)
    assert (world.phase, world.status.hold.gpus, world.counts) == ("Held", 4, (0, 0, 0))
    assert world.status.in_place.hub.pod == "job-worker-1"
    assert status_at_deletion(world.job, [], world.now).gpu_seconds.held == 8 * 10 + 4 * 10
    assert (world.evict("worker-1").phase, world.status.cause.exit_code) == ("Failed", 7)


def test_pods_that_have_yet_to_start_are_held_and_waited_for():
    world = SupervisedWorld(spec()).change("worker-1", node="other").start("worker-0")
    pods = world.crash("worker-0").uids()
    assert (world.phase, world.send("b").wait(600).phase) == ("Held", "Restarting")
    assert (world.start().training(), world.uids()) == (["worker-0", "worker-1"], pods)
    assert (pods["worker-1"], 0) not in world.runs


@pytest.mark.parametrize("is_held", [True, False], ids=["held", "running"])
@pytest.mark.parametrize(
    ("fields", "seconds"),
    [({}, 40), ({"setup": "make"}, 2 * 20 + 300), ({"command": ["uv", "run", "x"]}, 2 * 20 + 300)],
    ids=["no setup", "setup", "uv"],
)
def test_a_pod_that_never_reaches_the_hub_is_waited_for_only_while_it_may_be_starting(
    is_held, fields, seconds
):
    world = SupervisedWorld(spec(**fields)).change("worker-1", node="other").start("worker-0")
    pods = world.wait(20).hear(joined=1, first_answer=world.now).uids()
    if is_held:
        world.crash("worker-0")
    else:
        world.start()
    world.send("b")
    if is_held:
        world.wait(600).start()  # It has pulled its image.
    assert (world.wait(seconds - 1).names, world.uids()) == (sorted(pods), pods)
    assert not pods.items() & world.wait(1).reap().uids().items()
    assert (world.status.in_place.fallback, world.counts) == ("Unreachable", (1, 0, 0))


def test_a_hub_that_is_still_in_setup_is_waited_for_as_long_as_any_start():
    world = SupervisedWorld(spec(setup="make")).start().hear(joined=0)
    pods = world.uids()
    assert world.send("b").wait(1799).reap().uids() == pods
    assert world.wait(1).status.in_place.fallback == "Unreachable"


@pytest.mark.parametrize(
    ("act", "phase"),
    [
        (lambda world: world.edit(suspend=True), "Aborted"),
        (lambda world: world.request("TerminateJob"), "Terminated"),
    ],
)
def test_the_user_can_free_the_gpus_sooner(act, phase):
    world = act(held().wait(30)).reap()
    assert (world.phase, world.left_running, world.status.gpu_seconds.held) == (phase, [], 240)


def test_nothing_is_held_where_no_pod_could_stay_and_an_event_says_why():
    world = SupervisedWorld(spec()).start().observe(placement=Placement(places_anew=True))
    assert world.crash("worker-0").phase == "Failed"
    alone = SupervisedWorld(spec(1)).start()
    alone.change("job", phase="Failed", is_busy=False, failure=PodReason("OOMKilled"))
    for each, why in (world, "whole gang anew"), (alone, "every container has ended"):
        assert [why in e.message for e in each.events if e.reason == "NotHeld"] == [True]


def test_spares_stay_through_a_hold_and_get_the_code_after_the_ranks():
    world = SparesWorld(spec(recovery={"spares": 1})).start().warm()
    pods = world.crash("worker-0").uids()
    assert (world.phase, world.pods["spare-0"].order.snapshot) == ("Held", "a")
    assert (world.send("b").uids(), world.pods["spare-0"].order.snapshot) == (pods, "b")


def test_each_hold_is_reported_and_gets_a_message_of_its_own():
    world = held(notify="team")
    first, row = latest_milestone(world.stored), summary_of(world.stored)
    body = message_body(first.id, record_of(world.stored))
    assert (body["event"], body["heldUntil"]) == ("Held", "2030-01-01T00:16:40+00:00")
    assert body["next"] == row.held.command == "gpujob restart job --code . -n ns"
    assert "exit code 7" in body["firstCause"]
    assert row.held.advice(world.wait(60).now).startswith("14m left")
    second = latest_milestone(world.send("b").crash("worker-0").stored)
    assert len({first, second, latest_milestone(world.wait(900).stored)}) == 3


def test_every_attempt_has_one_code_under_stale_reads_lost_writes_and_crashes(seeds):
    mended = 0
    for seed in seeds(200):
        rng, harm = random.Random(seed), Harm()
        drawn = test_spares.random_spec(rng)
        recovery = drawn["recovery"] if rng.random() < 0.5 else {"mode": "InPlace"}
        drawn |= CODE | {"recovery": recovery | {"holdOnFailure": "2m"}}
        world = SparesWorld(drawn | {"maxRetry": rng.choice([0, 0, 1])}).start().warm()
        world.automatic = False
        controller = FlakyController(world, rng)
        try:
            for _ in range(30):
                if rng.random() < (0.4 if world.phase == "Held" else 0.05):
                    world.send(f"{rng.randrange(3)}")
                elif rng.random() < 0.2 and (training := world.training()):
                    harm.failures += 1
                    world.crash(rng.choice(training))
                else:
                    test_spares.random_event(rng, world, harm)
                world.supervise([name for name in world.pods if rng.random() < 0.8])
                controller.note()
                for _ in range(rng.randint(0, 3)):
                    controller.one_pass()
            check_at_rest(world.at_once(), harm)
            for _ in range(4):
                world.reap().warm().wait(601)
            assert world.phase != "Held", "it is held for ever"
            test_spares.check_is_whole(world)
            if world.phase.is_active:
                assert world.programs[world.status.attempt] == world.job.program
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        mended += any(past.held_time for each in world.statuses for past in each.attempts)
    assert mended > len(seeds(200)) / 5
