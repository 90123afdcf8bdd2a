"""Which pods stay, and that the verdicts are those of new pods."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.api.pods.placement import Placement
from gpujob.api.pods.record import PodReason, Queued
from gpujob.api.types.recovery import Fallback
from tests.lifecycle.in_place_world import IN_PLACE, SupervisedWorld
from tests.lifecycle.test_histories import FlakyController, Harm, check_at_rest, random_edit
from tests.support.specs import BASIC, on, short, task

LOST_A_PEER = "RuntimeError: Connection closed by peer"
GPU_FAULT = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def running(replicas=3, **fields):
    spec = short(replicas, gpus=2, maxRetry=50, **IN_PLACE) | fields
    return SupervisedWorld(spec, fixed_membership=True).start()


def replaced(world, before):
    return [name for name, uid in world.uids().items() if before.get(name) != uid]


def test_a_crash_costs_one_write_for_each_pod():
    world = running()
    before = world.uids()
    world.crash("worker-1")
    assert (world.phase, world.counts, world.status.in_place) == ("Running", (1, 1, 0), None)
    assert (replaced(world, before), world.patches) == ([], 3)
    assert sorted(world.ranks.values()) == [1, 1, 1]


def test_the_others_stop_at_once_and_begin_only_when_the_replacement_runs():
    world = running()
    before = world.uids()
    world.evict("worker-1")
    assert list(world.ranks) == [before["worker-1"]]
    world.reap()
    assert (world.phase, world.ranks, replaced(world, before)) == ("Pending", {}, ["worker-1"])
    assert world.wait(600).start().counts == (1, 0, 1)
    assert (world.phase, len(world.ranks)) == ("Running", 3)


def test_no_rank_runs_during_the_back_off():
    world = running().crash("worker-0").crash("worker-1")
    assert (world.status.waiting.reason, world.ranks) == ("Backoff", {})
    assert world.wait(1).phase == "Running"


def test_scaling_keeps_the_pods_that_both_sizes_have():
    world = running()
    before = world.uids()
    world.scale("worker", 2).reap().scale("worker", 4).start()
    assert (world.phase, replaced(world, before)) == ("Running", ["worker-2", "worker-3"])


def test_the_last_failure_ends_its_container_and_keeps_its_pod():
    world = running(maxRetry=0).crash("worker-1").reap()
    assert (world.phase, world.left_running) == ("Failed", [])
    assert world.pods["worker-1"].order.step == "Exit"


@pytest.mark.parametrize(
    ("trouble", "fallback"),
    [
        (lambda w: w.fail("worker-1", code=137), "ContainerEnded"),
        (lambda w: w.crash("worker-1", message=GPU_FAULT), "SuspectNode"),
        (lambda w: [w.wait(200).crash("worker-1") for _ in range(3)], "SuspectNode"),
    ],
)
def test_one_pod_is_replaced_and_status_says_why(trouble, fallback):
    world = running()
    before = world.uids()
    trouble(world)
    in_place = world.reap().start().status.in_place
    assert (world.phase, replaced(world, before)) == ("Running", ["worker-1"])
    assert (in_place.fallback, in_place.pod) == (fallback, "job-worker-1")
    assert world.status.avoided_nodes == ("node-worker-1",) * (fallback == "SuspectNode")


def test_a_node_is_not_suspected_while_others_fail_too():
    world = running()
    before = world.uids()
    for index in (1, 1, 2, 1, 1):
        world.wait(200).crash(f"worker-{index}")
    assert (world.counts, replaced(world, before)) == ((5, 5, 0), [])


def test_a_silent_supervisor_costs_the_pods_and_no_retry():
    world = running()
    before = world.uids()
    world.frozen = {"worker-2"}
    assert world.crash("worker-0").wait(59).status.waiting.reason == "Gathering"
    world.wait(2).frozen = set()
    world.reap().start()
    assert (world.phase, world.counts, len(replaced(world, before))) == ("Running", (2, 1, 0), 3)
    assert world.status.in_place.fallback == "NoAnswer"


def test_an_order_that_a_kubelet_may_have_missed_is_given_twice_more():
    world = running()
    world.frozen = {"worker-2"}
    world.crash("worker-0")
    repeats = [world.wait(seconds).pods["worker-2"].order.repeats for seconds in (4, 2, 20, 30)]
    assert repeats == [0, 1, 2, 2]


def test_a_pod_that_ended_before_its_new_label_came_has_no_part_in_that_attempt():
    world = running()
    world.frozen = {"worker-2"}
    world.crash("worker-0").frozen = set()
    world.change("worker-2", last_attempt=0, phase="Succeeded", is_busy=False).reap().start()
    assert (world.phase, world.counts, world.status.tasks[0].succeeded) == ("Running", (1, 1, 0), 0)


def gathering(**fields):
    """Attempt 1 waits for one slow supervisor."""
    world = running(**fields)
    world.frozen = {"worker-2"}
    return world.crash("worker-0")


def kill(world, name, **fields):
    killed = PodReason("OOMKilled", "", world.now, (137,))
    ending = {"phase": "Failed", "is_busy": False, "failure": killed, "ended": world.now}
    return world.change(name, **ending | fields)


@pytest.mark.parametrize(
    ("seconds", "fields", "heard"),
    [
        (0, {}, {}),
        (30, {"last_attempt": 0}, {}),
        (30, {}, {"is_current": True}),
        (0, {"phase": "Running"}, {}),
    ],
    ids=["at once", "by its own word", "by the hub's word", "before its phase says so"],
)
def test_a_container_killed_while_a_restart_gathers_is_replaced_for_free(seconds, fields, heard):
    world = gathering(maxDisruptions=0).wait(seconds).hear(**heard)
    before = world.uids()
    kill(world, "worker-1", **fields).frozen = set()
    world.reap().start()
    assert (world.phase, world.counts, replaced(world, before)) == (
        "Running",
        (1, 1, 0),
        ["worker-1"],
    )
    in_place = world.status.in_place
    assert (in_place.fallback, in_place.pod) == ("ContainerEnded", "job-worker-1")


def test_a_container_killed_while_it_is_held_back_is_named_too():
    world = running().evict("worker-1")
    kill(world, "worker-2").reap().start()
    assert (world.phase, world.counts) == ("Running", (1, 0, 1))
    assert world.status.in_place.pod == "job-worker-2"


@pytest.mark.parametrize("fields", [{"last_attempt": 1}, {}], ids=["by its word", "by the time"])
def test_a_crash_in_an_attempt_that_began_unheard_is_recorded(fields):
    world = kill(gathering().wait(30), "worker-0", **fields)
    assert (world.counts, [f.attempt for f in world.status.failures]) == ((2, 2, 0), [0, 1])


def test_the_time_that_the_controller_did_not_listen_counts_against_no_supervisor():
    world = gathering()
    world.heard["listening_since"] = world.now + timedelta(hours=1)
    world.wait(3630).frozen = set()
    assert (world.settle().phase, world.counts) == ("Running", (1, 1, 0))


def test_a_failure_after_the_first_pod_has_succeeded_hints_at_no_kill():
    world = running().succeed("worker-0").fail("worker-1", code=7)
    assert world.status.in_place.message == (
        "Pod job-worker-1 is replaced, because its container has ended"
    )


@pytest.mark.parametrize(
    ("heard", "seconds", "fallback"),
    [
        ({"joined": 1}, 41, "Unreachable"),
        ({"joined": 0}, 41, "Unreachable"),
        ({"joined": 0, "obstacle": Fallback.UNREACHABLE}, 0, "Unreachable"),
        ({"obstacle": Fallback.FORBIDDEN}, 0, "Forbidden"),
    ],
)
def test_a_hub_that_cannot_be_reached_is_said_once_and_means_new_pods(heard, seconds, fallback):
    world = running().hear(**heard).wait(seconds)
    assert world.status.in_place.fallback == fallback
    for count in (1, 2):
        before = world.uids()
        world.wait(200).fail("worker-1", code=7).reap().start()
        assert (world.phase, world.counts) == ("Running", (count, count, 0))
        assert len(replaced(world, before)) == 3
    assert [event.reason for event in world.events].count("NotInPlace") == 1
    assert world.hear(joined=3, obstacle=None).status.in_place is None


@pytest.mark.parametrize(
    "crash",
    [
        lambda world: world.crash("worker-0").wait(11),
        lambda world: kill(world, "worker-1", gave_up=True, last_attempt=0, has_begun=True),
    ],
)
def test_a_crash_before_the_hub_is_known_to_be_unreachable_costs_one_attempt(crash):
    world = running()
    before = world.uids()
    crash(world.change(*world.names, has_begun=True).hear(joined=1)).reap().start()
    assert (world.phase, world.counts, len(replaced(world, before))) == ("Running", (1, 1, 0), 3)
    assert world.status.in_place.fallback == "Unreachable"


def test_a_pod_that_is_only_late_to_reach_the_hub_stays():
    world = running()
    before = world.uids()
    world.hear(joined=2).crash("worker-0").wait(3).hear(joined=3)
    assert (world.phase, replaced(world, before), world.status.in_place) == ("Running", [], None)


SETUPS = [
    {"setup": "pip install x"},
    {"command": ["uv", "run", "train.py"], "code": {"digest": "a", "parts": 1}},
]


@pytest.mark.parametrize("setup", SETUPS, ids=["setup", "uv"])
def test_a_long_setup_is_not_taken_for_a_blocked_port(setup):
    world = running(**setup).hear(joined=0).wait(600)
    assert world.hear(joined=1, first_answer=world.now).wait(600).status.in_place is None
    assert world.wait(41).status.in_place.fallback == "Unreachable"


def test_a_pod_that_starts_late_gets_its_own_time_for_setup():
    world = SupervisedWorld(short(2, setup="make", **IN_PLACE)).start("worker-0").wait(100)
    world.hear(joined=1, first_answer=world.now).wait(500).start()
    assert world.wait(239).status.in_place is None
    assert world.wait(1).status.in_place.fallback == "Unreachable"


def test_a_new_controller_leaves_a_late_pod_its_time_for_setup():
    world = SupervisedWorld(short(2, setup="make", **IN_PLACE)).start("worker-0").wait(600)
    world.hear(joined=1, first_answer=world.now, listening_since=world.now).start()
    assert world.wait(1239).status.in_place is None
    assert world.wait(1).status.in_place.fallback == "Unreachable"


@pytest.mark.parametrize("setup", SETUPS, ids=["setup", "uv"])
def test_the_others_wait_for_the_setup_of_a_lost_pods_replacement(setup):
    world = running(**setup)
    before, world.frozen = world.uids(), {"worker-1"}
    world.evict("worker-1").reap().start().wait(600).frozen = set()
    assert (world.settle().counts, replaced(world, before)) == ((1, 0, 1), ["worker-1"])


@pytest.mark.parametrize(
    ("crashes", "has_stepped", "new_pods"), [(1, False, 3), (1, True, 0), (0, False, 0)]
)
def test_a_stall_before_the_first_step_in_used_pods_gets_new_ones(crashes, has_stepped, new_pods):
    world = running(stallTimeout="1m").observe(has_stepped=has_stepped)
    before = world.uids()
    for _ in range(crashes):
        world.crash("worker-1")
    world.surroundings["stalled"] = True
    world.store(world.decide())
    world.observe(stalled=False).reap().wait(2).start()
    assert (world.phase, world.counts) == ("Running", (crashes + 1, crashes + 1, 0))
    assert len(replaced(world, before)) == new_pods


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_process_that_survives_sigkill_is_named_and_left_behind_with_its_node(is_deleted):
    world = running()
    before = world.uids()
    world.frozen = {"worker-1"}
    world.crash("worker-1", message=GPU_FAULT * is_deleted).wait(25)
    world.ranks.pop(before["worker-1"], None)  # It runs none of its own code again.
    world.change("worker-1", survivor="pid 7 (python, state D)").frozen = set()
    world.start()
    assert (world.phase, world.status.attempt) == ("Running", 1)
    assert (replaced(world, before), world.status.avoided_nodes) == (
        ["worker-1"],
        ("node-worker-1",),
    )
    assert world.status.in_place.message.endswith("in it: pid 7 (python, state D)")


def test_the_exit_code_of_an_earlier_supervisor_without_python_is_still_understood():
    world = running()
    order = replace(world.pods["worker-1"].order, version=1)
    why = PodReason("Error", exit_codes=(199,))
    world.change("worker-1", order=order, phase="Failed", failure=why)
    assert (world.counts, world.status.in_place.fallback) == ((0, 0, 0), "NoPython")


@pytest.mark.parametrize(
    "why",
    [
        PodReason("NoPython", exit_codes=(1,)),
        PodReason("StartError", 'exec: "sh": executable file not found in $PATH', None, (128,)),
    ],
)
def test_an_image_that_cannot_be_supervised_is_charged_nothing(why):
    world = running(maxRetry=1)
    world.change(*world.names, phase="Failed", failure=why).start()
    assert (world.counts, [pod.order for pod in world.pods.values()]) == ((0, 0, 0), [None] * 3)
    world.change("worker-0", phase="Failed", failure=why).reap()
    assert (world.counts, world.status.in_place.fallback) == ((1, 1, 0), "NoPython")


@pytest.mark.parametrize(
    ("change", "fallback"),
    [
        (lambda w: w.edit(priorityClassName="high"), "SpecChanged"),
        (lambda w: w.observe(placement=Placement(places_anew=True)), "Scheduler"),
    ],
)
def test_all_pods_are_replaced_and_status_says_why(change, fallback):
    world = running()
    before = world.uids()
    change(world).crash("worker-0").reap()
    assert (len(replaced(world, before)), world.status.in_place.fallback) == (3, fallback)


def test_no_pod_stays_in_a_group_that_is_pinned_to_a_faulty_node():
    world = running()
    before = world.uids()
    world.change(*world.names, queued=Queued("group", 3, pinned=True))
    world.evict("worker-1", "Rejected").reap()
    assert (len(replaced(world, before)), world.status.in_place.fallback) == (3, "Scheduler")


def test_another_stall_timeout_needs_no_new_pods():
    world = running()
    before = world.uids()
    world.edit(stallTimeout="5m").crash("worker-0")
    assert (world.phase, replaced(world, before)) == ("Running", [])


def with_container(*others, **fields):
    main = {"name": "main", "image": "i", "command": ["python"]}
    return {"tasks": [task("a", 2, pod={"containers": [main, *others], **fields})]}


@pytest.mark.parametrize(
    ("spec", "fallback"),
    [
        (short(2), "NoCommand"),
        (short(2, command=["python"], scheduling=BASIC), "NotOneGang"),
        (with_container({"name": "other", "image": "i"}), "SeveralContainers"),
        (with_container(restartPolicy="OnFailure"), "RestartPolicy"),
    ],
)
def test_a_job_that_cannot_restart_in_place_says_so_from_the_start(spec, fallback):
    world = SupervisedWorld(spec | {"recovery": {"mode": "InPlace"}})
    assert world.status.in_place.fallback == fallback
    assert [event.reason for event in world.start().events] == ["NotInPlace"]
    assert not any(pod.order for pod in world.pods.values())


def random_spec(rng):
    actions = ["RestartJob"] * 4 + ["RestartPod", "RestartTask", "Ignore", "AbortJob"]
    policies = [
        on(cause, rng.choice(actions), timeout=rng.choice([None, None, "20s"]))
        for cause in rng.sample([42, "PodFailed", "PodEvicted"], rng.randint(0, 3))
    ]
    retries = rng.choice([2, 50, 50])
    return short(rng.randint(1, 3), gpus=1, policies=policies, maxRetry=retries, **IN_PLACE)


def trouble(rng, world, harm):
    if not (training := world.training()):
        return
    name, draw = rng.choice(training), rng.random()
    if draw < 0.6:
        harm.failures += 1
        world.crash(name, rng.choice([1, 42]), rng.choice(["", "", LOST_A_PEER, GPU_FAULT]))
        harm.disruptions += 1  # A GPU's fault is the cluster's.
    elif draw < 0.7:
        harm.failures += 1
        world.fail(name, code=137)
    elif draw < 0.9:
        harm.disruptions += 1
        world.evict(name)
    else:
        world.succeed(name)


def test_every_verdict_is_that_of_new_pods(seeds):
    for seed in seeds(200):
        spec, statuses = random_spec(random.Random(seed)), []
        for mode in ("InPlace", "Recreate"):
            rng = random.Random(seed)
            world = SupervisedWorld(spec | {"recovery": {"mode": mode}}, fixed_membership=True)
            for _ in range(6):
                world.start().wait(rng.choice([3, 200]))
                random_edit(rng, world) if rng.random() < 0.2 else trouble(rng, world, Harm())
                for _ in range(70):  # Pods go and come at once, so that both keep the same time.
                    phase = world.reap().start().phase
                    if not phase.is_active or (phase == "Running" and not world.status.timers):
                        break
                    world.wait(1)
            statuses.append(
                replace(world.status, in_place=None, avoided_nodes=(), last_request_id="")
            )
        assert statuses[0] == statuses[1], f"seed {seed}"


def test_no_attempts_meet_under_stale_reads_lost_writes_and_slow_supervisors(seeds):
    in_place = 0
    for seed in seeds(200):
        rng, harm = random.Random(seed), Harm()
        world = SupervisedWorld(random_spec(rng), fixed_membership=rng.random() < 0.7).start()
        world.automatic = False
        controller = FlakyController(world, rng)
        events = [world.start, world.start, world.reap, lambda w=world: w.wait(15)]
        try:
            for _ in range(24):
                if (draw := rng.random()) < 0.45:
                    trouble(rng, world, harm)
                else:
                    random_edit(rng, world) if draw < 0.55 else rng.choice(events)()
                world.supervise([name for name in world.pods if rng.random() < 0.8])
                controller.note()
                for _ in range(rng.randint(0, 2)):
                    controller.one_pass()
            check_at_rest(world.at_once(), harm)
            for _ in range(4):
                world.reap().start().wait(61)
            assert not (world.status.in_place and world.status.in_place.gathering), "it is stuck"
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        in_place += len(world.runs) > len({uid for uid, _ in world.runs})
    assert in_place > len(seeds(200)) / 3
