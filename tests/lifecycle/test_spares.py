"""Spares and elastic gangs, in the state machine."""

import random

import pytest
from msgspec.structs import replace

from gpujob.api.pods.placement import Placement
from gpujob.api.pods.record import PodReason
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import Waiting
from gpujob.lifecycle import Obstacle
from gpujob.lifecycle.deletion import status_at_deletion
from tests.lifecycle.spares_world import SparesWorld
from tests.lifecycle.test_histories import FlakyController, Harm, check_at_rest, random_edit
from tests.lifecycle.test_in_place import trouble
from tests.support.specs import on, short, task

MAIN = {"name": "main", "image": "i", "command": ["python"]}
QUOTA = Waiting("QuotaExceeded", refused="Pod/job-spare-0", detail="exceeded quota: gpus")


def spec(replicas=3, fields=(), **recovery):
    common = {"command": ["python", "train.py"], "gpus": 1, "maxRetry": 9, **dict(fields)}
    return short(replicas, recovery={"mode": "InPlace", **recovery}, **common)


def running(*arguments, **recovery):
    return SparesWorld(spec(*arguments, **recovery)).start().warm()


def workers(*indexes):
    return [f"worker-{index}" for index in indexes]


def test_spares_are_made_only_once_every_rank_runs():
    world = SparesWorld(spec(spares=2)).start(*workers(0, 1))
    assert world.spares == []
    assert (world.start("worker-2").phase, world.spares) == ("Running", ["spare-0", "spare-1"])
    assert (world.warm().status.spares.running, world.status.spares.warm) == (2, 2)
    assert Quorum.of(world.job).size == 3


def test_a_spare_with_no_room_says_so_in_brief():
    words = "0/4 nodes are available: 4 Insufficient cpu. preemption: 0/4 nodes are available: 4 No"
    world = SparesWorld(spec(spares=1)).start(*workers(0, 1, 2))
    world.change("spare-0", unplaced=PodReason("Unschedulable", words))
    assert world.status.spares.message.endswith("cannot be placed: Insufficient cpu (4 of 4 nodes)")


@pytest.mark.parametrize("lost", [0, 2])
def test_a_spare_takes_over_any_rank_and_another_is_made(lost):
    world = running(spares=1).lose(f"worker-{lost}")
    expected = ["spare-0" if index == lost else f"worker-{index}" for index in range(3)]
    assert (world.phase, world.holders(), world.counts) == ("Running", expected, (1, 0, 1))
    assert world.job.pod_name("worker", lost) == "job-spare-0"
    assert world.spares == ["spare-1"]


def test_a_spare_waits_for_an_evicted_pod_to_stop_but_not_to_go():
    world = running(spares=1).evict("worker-1")
    assert world.training() == []
    world.fail("worker-1", code=143)
    assert "worker-1" in world.pods
    assert (world.phase, world.holders()) == ("Running", ["worker-0", "spare-0", "worker-2"])


def test_a_crash_keeps_the_spare_and_names_the_rank_that_failed():
    world = running(spares=1).lose("worker-1").warm().crash("spare-0")
    failure = world.status.failures[-1]
    assert (failure.pod, failure.task, failure.index) == ("job-spare-0", "worker", 1)
    assert (world.holders(), world.spares) == (["worker-0", "spare-0", "worker-2"], ["spare-1"])


def test_a_job_of_one_pod_has_a_spare_too():
    world = running(1, spares=1)
    assert world.lose("job").holders() == ["spare-0"]


def test_a_spare_stands_in_for_every_task_with_its_template():
    def job(master):
        tasks = [task("master", pod={"containers": [master]}), task("worker", 2)]
        tasks[1]["template"] = task("", pod={"containers": [MAIN]})["template"]
        recovery = {"mode": "InPlace", "spares": 1}
        return SparesWorld({"tasks": tasks, "recovery": recovery}).start().warm().lose("master-0")

    assert job(MAIN).holders() == ["spare-0", *workers(0, 1)]
    other = job(MAIN | {"image": "other"}).start()
    assert (other.holders(), other.spares) == (["master-0", *workers(0, 1)], ["spare-0"])


def test_a_lost_spare_is_no_incident_and_one_that_fails_is_not_made_in_a_loop():
    world = running(spares=1).lose("spare-0").reap()
    (name,) = world.start().spares
    uid = world.fail(name).wait(30).pods[name].uid
    assert f"Spare job-{name} has ended (Error)" in world.status.spares.message
    assert uid not in world.wait(31).uids().values()
    assert (len(world.spares), world.counts, world.status.failures) == (1, (0, 0, 0), ())


def test_an_upgrade_leaves_the_spares_until_their_ranks_are_replaced():
    world = running(spares=1)
    before = world.uids()
    for name in before:
        world.change(name, order=replace(world.pods[name].order, version=3, pod_hash="older"))
    assert (world.wait(600).uids(), world.status.spares.warm) == (before, 0)
    world.fail("worker-1").reap().start().start()
    assert (world.phase, len(world.spares)) == ("Running", 1)
    assert not {*world.uids().values()} & {*before.values()}


def test_a_spare_on_the_lost_node_is_passed_over():
    world = running(spares=2)
    world.change("spare-0", node="node-worker-1").lose("worker-1")
    assert world.holders()[1] == "spare-1"


def test_a_spare_that_warms_late_takes_the_rank_whose_new_pod_finds_no_room():
    world = SparesWorld(spec(spares=1)).start().start().lose("worker-1").refuse("worker-1")
    assert (world.phase, world.spares) == ("Pending", ["spare-0"])
    world.change("spare-0", is_warm=True)
    assert (world.holders()[1], world.counts) == ("spare-0", (2, 0, 1))


def test_a_spare_that_has_not_started_makes_way_for_a_rank():
    world = SparesWorld(spec(spares=1)).start().lose("worker-1")
    assert world.spares == ["spare-0"]
    assert world.refuse("worker-1").spares == []


def test_a_quota_that_refuses_the_spare_holds_nothing_else_back():
    world = SparesWorld(spec(spares=1))
    world.observe(spare_obstacle=Obstacle("refusal", QUOTA)).start()
    assert (world.phase, world.status.message, world.spares) == ("Running", "", [])
    assert "exceeded quota" in world.status.spares.message
    assert len(world.lose("worker-0").start().holders()) == 3


def test_idle_spares_are_a_cost_of_their_own_and_go_with_the_job():
    world = running(spares=2).wait(100).lose("worker-0").wait(50)
    world.succeed(*world.holders())
    assert (world.phase, world.reap().spares, world.status.spares) == ("Succeeded", [], None)
    time = world.status.gpu_seconds
    ranks = [ended.seconds for ended in time.unsplit]
    assert (time.spare, ranks, time.total) == (2 * 100 + 50, [298, 150], 250 + 298 + 150)


def test_a_job_that_is_deleted_takes_its_spares_time_into_the_history():
    world = running(spares=2).wait(100)
    assert status_at_deletion(world.job, world.pods.values(), world.now).gpu_seconds.spare == 200


def test_a_resumed_job_starts_afresh():
    world = running(spares=1, minReplicas=1).lose(*workers(0, 1)).edit(suspend=True).reap()
    assert (world.phase, world.left_running) == ("Aborted", [])
    world.edit(suspend=False).start()
    assert (world.holders(), world.status.assignment) == (workers(0, 1, 2), None)


def test_an_elastic_job_goes_on_at_once_and_grows_back():
    world = running(4, minReplicas=2).lose("worker-0")
    assert (world.holders(), world.counts) == (workers(3, 1, 2), (1, 0, 1))
    assert world.status.message == "Runs with 3 of 4 pods until more are ready"
    assert (world.status.gpus, Quorum.of(world.job).size) == (3, 2)
    assert world.warm().wait(9).status.attempt == 1
    assert world.wait(5).holders() == [*workers(3, 1, 2), "spare-0"]
    assert (world.counts, world.status.attempts[-1].reason) == ((2, 0, 1), "Grown")
    assert (world.status.message, world.spares) == ("", [])
    assert world.pods["worker-1"].order.grace == 30


def test_spares_are_used_before_the_job_shrinks_and_it_never_falls_below_its_minimum():
    world = running(4, spares=1, minReplicas=3).lose(*workers(1, 2))
    assert world.holders() == ["worker-0", "spare-0", "worker-3"]
    assert world.lose("worker-0").holders() == []
    assert len(world.start().holders()) == 4


def test_an_elastic_job_starts_with_the_pods_that_find_room():
    world = SparesWorld(spec(4, minReplicas=2)).refuse(*workers(0, 3)).start(*workers(1, 2))
    assert (world.phase, world.runs) == ("Pending", [])
    assert (world.wait(3).holders(), world.counts) == (workers(2, 1), (1, 0, 0))
    assert world.succeed(*workers(1, 2)).phase == "Succeeded"


def test_an_elastic_job_waits_a_minute_for_a_pod_that_is_only_slow():
    world = SparesWorld(spec(minReplicas=2)).start(*workers(0, 1)).wait(50)
    assert world.runs == []
    assert world.wait(11).holders() == workers(0, 1)


def test_a_node_that_comes_and_goes_is_taken_back_ever_later():
    world, waits = running(minReplicas=2), []
    for _ in range(4):
        world.lose(world.holders()[-1]).warm()
        start = world.now
        while len(world.holders()) < 3:
            world.wait(1)
        waits.append((world.now - start).seconds)
    assert waits == [13, 33, 93, 273]


def test_pods_that_return_close_together_cost_one_stop():
    world = running(4, minReplicas=2).lose(*workers(2, 3)).wait(60)
    world.start("spare-0").change("spare-0", is_warm=True).wait(10).warm().wait(4)
    assert (len(world.holders()), world.status.attempt) == (4, 2)


def test_a_job_that_is_finishing_does_not_grow():
    world = running(minReplicas=2).lose("worker-2").succeed("worker-0").warm().wait(100)
    assert world.succeed("worker-1").counts == (1, 0, 1)
    assert world.phase == "Succeeded"


def test_scaling_up_makes_new_pods_though_a_name_holds_another_rank():
    world = running(minReplicas=2).lose("worker-0").warm().wait(20)
    assert len(world.scale("worker", 4).start().holders()) == 4


def test_faults_a_minute_apart_meet_no_back_off():
    world = running(spares=1)
    for attempt in range(1, 8):
        assert world.wait(58).crash(f"worker-{attempt % 3}").status.attempt == attempt
        assert world.phase == "Running"


@pytest.mark.parametrize(
    ("fields", "placement", "fallback", "word"),
    [
        ({}, Placement("none", admission="Kueue"), "Queue", "Kueue"),
        ({}, Placement("yunikorn", places_anew=True), "Scheduler", "yunikorn"),
        ({"plugins": {"ssh": []}}, Placement(), "Plugin", "ssh"),
        ({"setup": "true\nRANK=$RANK ./fetch"}, Placement(), "TiedToPod", "RANK"),
        ({"command": ["x", "job-worker-0.job"]}, Placement(), "TiedToPod", "job-worker-0"),
        ({"command": []}, Placement(), "NotInPlace", "in place"),
    ],
)
def test_a_job_whose_ranks_cannot_move_says_so_and_gets_new_pods(fields, placement, fallback, word):
    world = SparesWorld(spec(3, fields, spares=1, minReplicas=1), settle=False)
    world.at_once(lambda: world.observe(placement=placement)).start()
    assert (world.status.spares.fallback, world.spares) == (fallback, [])
    assert word in world.status.spares.message
    assert [event.reason for event in world.events].count("NoSpares") == 1
    assert Quorum.of(world.job).size == 3
    assert world.evict("worker-0").reap().start().holders() == workers(0, 1, 2)


def random_spec(rng):
    replicas, actions = rng.randint(1, 5), ["RestartJob"] * 5 + ["RestartPod", "AbortJob"]
    causes = rng.sample([42, "PodFailed", "PodEvicted"], rng.randint(0, 2))
    policies = [on(c, rng.choice(actions), timeout=rng.choice([None, None, "20s"])) for c in causes]
    least = rng.choice([None, rng.randint(1, replicas), 1])
    spares = rng.randint(0 if least else 1, 2)
    return spec(replicas, {"policies": policies, "maxRetry": 50}, spares=spares, minReplicas=least)


def random_event(rng, world, harm):
    pending = [name for name in world.names if world.pods[name].phase == "Pending"]
    busy = [name for name in world.names if world.pods[name].is_busy]
    draw = rng.random()
    if draw < 0.2:
        trouble(rng, world, harm)
    elif draw < 0.33 and busy:
        harm.disruptions += 1
        world.lose(rng.choice(busy))
    elif draw < 0.38:
        random_edit(rng, world)
    elif draw < 0.48 and pending:
        rng.choice([world.refuse, world.start])(rng.choice(pending))
    else:
        rng.choice([world.warm, world.warm, world.reap, lambda: world.wait(25)])()


def test_ranks_move_safely_under_stale_reads_lost_writes_and_crashes(seeds):
    moved = shrunk = 0
    for seed in seeds(200):
        rng, harm = random.Random(seed), Harm()
        world = SparesWorld(random_spec(rng)).start().warm()
        world.automatic = False
        controller = FlakyController(world, rng)
        try:
            for _ in range(30):
                random_event(rng, world, harm)
                world.supervise([name for name in world.pods if rng.random() < 0.8])
                controller.note()
                for _ in range(rng.randint(0, 3)):
                    controller.one_pass()
            check_at_rest(world.at_once(), harm)
            for _ in range(4):
                world.reap().warm().wait(601)
            check_is_whole(world)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        assignments = [status.assignment for status in world.statuses if status.assignment]
        moved += any(each.moved for each in assignments)
        shrunk += any(each.size for each in assignments)
    assert min(moved, shrunk) > len(seeds(200)) / 5


def check_is_whole(world):
    """With no more trouble, a job that has not begun to finish has all its pods and spares."""
    if world.phase.is_active and not any(t.succeeded or t.failed for t in world.status.tasks):
        assert (world.phase, len(world.holders())) == ("Running", world.spec["replicas"])
        assert len(world.spares) == world.job.spares
        assert len(world.left_running) == world.spec["replicas"] + world.job.spares
