"""With no gang scheduler: what fits, and who yields."""

from decimal import Decimal

import pytest

from gpujob.api.pods.record import PodReason
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.status import GivenBack
from gpujob.capacity import Census, Demand, Node, Taint
from gpujob.gang.give_back import advise, waiting_gang
from gpujob.lifecycle import Placement
from tests.gang.scenes import PACE, START, at, make_job, make_pod, make_status
from tests.lifecycle.world import World
from tests.support.specs import BASIC, on, short, task

TWO_GPUS = {"nvidia.com/gpu": Decimal(2)}
CENSUS = Census(
    [Node(name=name, allocatable=TWO_GPUS, labels={"pool": name}) for name in "ab"], START
)


def in_pool(pool, replicas):
    return {"tasks": [task("worker", replicas, gpus=1, pod={"nodeSelector": {"pool": pool}})]}


def waiting(born, nodes="", spec=None, *, priority=0, given_back=0, retry_at=None):
    """A gang of 3 with a pod on each of `nodes`, or with no pods if it has a time to retry."""
    given = GivenBack(given_back, at(retry_at or 0)) if given_back else None
    job = make_job(spec or short(3, 1), f"job-{born}", make_status(given_back=given), born)
    pods = [make_pod(index, nodes[index : index + 1]) for index in range(job.replicas)]
    return waiting_gang(job, [] if retry_at else pods, priority)


def holds_for(me, *others, census=CENSUS):
    """Seconds, less the one that allows for rounded timestamps."""
    deadline = advise(me, others, census, START, PACE).wake_at
    assert advise(me, others, census, deadline, PACE).give_back
    return (deadline - at(1)).total_seconds()


def test_a_gang_in_nobodys_way_is_patient():
    assert holds_for(waiting(0, "aa")) == 600
    assert holds_for(waiting(0, "aabb", short(5, 1))) == 600


def test_of_two_partly_placed_gangs_the_younger_yields_first():
    old, young = waiting(0, "aa"), waiting(1, "bb", given_back=9)
    assert (holds_for(old, young), holds_for(young, old)) == (20, 3)


def test_priority_comes_before_age():
    assert holds_for(waiting(0, "aa"), waiting(1, "bb", priority=1)) == 3


def test_turns_grow_so_that_juniors_cannot_starve_a_senior():
    turns = [holds_for(waiting(0, "aa", given_back=n), waiting(1)) for n in (1, 2, 99)]
    assert turns == [40, 80, 600]


def test_a_senior_that_is_stuck_for_its_own_reasons_costs_less_and_less():
    assert [holds_for(waiting(1, "aa", given_back=n), waiting(0)) for n in (0, 3)] == [3, 24]


def test_gangs_in_different_pools_are_no_rivals():
    assert holds_for(waiting(1, "b", in_pool("b", 2)), waiting(0, "a", in_pool("a", 2))) == 600


def test_a_gang_that_can_never_fit_yields_to_anyone_and_nobody_to_it():
    giant = waiting(0, "aab", short(5, 1), given_back=5)
    assert advise(giant, [], CENSUS, START, PACE).waiting.reason == "NeverFits"
    assert holds_for(giant, waiting(1, spec=short(1, 2))) == 3
    assert holds_for(waiting(1, "b"), giant) == 600


def test_a_gang_that_can_never_fit_first_stays_long_enough_for_an_autoscaler_to_see_it():
    assert holds_for(waiting(0, "aabb", short(5, 1)), waiting(1, spec=short(1, 2))) == 20


def grown(seconds, allocatable=TWO_GPUS):
    """The nodes a and b, and one that came so long after the start."""
    old = [Node(name=name, allocatable=TWO_GPUS, created=at(-9000)) for name in "ab"]
    return Census([*old, Node(name="c", allocatable=allocatable, created=at(seconds))], START)


@pytest.mark.parametrize(
    ("census", "until"),
    [
        (grown(10), 50),
        (grown(200), 620),
        (grown(900), 1500),
        (grown(0), 4),
        (grown(200, {"cpu": Decimal(8)}), 4),
    ],
    ids=["quick", "slow", "very slow", "there before the job", "of no use to it"],
)
def test_a_gang_waits_for_more_nodes_while_they_arrive(census, until):
    giant = waiting(0, "aabb", short(9, 1), given_back=1)
    assert holds_for(giant, waiting(1, spec=short(1, 2)), census=census) + 1 == until


def test_while_nodes_arrive_a_gang_yields_only_to_a_senior_that_can_take_them_over():
    me = waiting(1, "aa")
    assert holds_for(me, waiting(0, "b", short(2, 1)), census=grown(11)) == 50
    assert holds_for(me, waiting(0, "bb"), census=grown(11)) == 3


def test_a_gang_without_pods_returns_once_nodes_arrive():
    giant = waiting(0, spec=short(9, 1), given_back=1, retry_at=10)
    assert not advise(giant, [waiting(1)], grown(20), at(30), PACE).hold
    assert advise(giant, [waiting(1)], grown(20), at(90), PACE).hold


MIXED = Census(
    [
        Node(name=name, allocatable=TWO_GPUS | {"cpu": Decimal(8)}, labels={"pool": name})
        for name in "ab"
    ],
    START,
)
ONE_CPU = {"resources": {"requests": {"cpu": "1"}}}


@pytest.mark.parametrize(
    ("own", "other", "holds"),
    [
        (short(5, 1), short(1, **ONE_CPU), 600),
        (short(5, 1, **ONE_CPU), short(1, **ONE_CPU), 40),
        (in_pool("a", 5), in_pool("b", 1), 600),
    ],
    ids=["other resources", "not the scarce one", "another pool"],
)
def test_a_job_that_wants_something_else_does_not_keep_a_large_gang_podless(own, other, holds):
    rival = waiting(1, spec=other)
    assert holds_for(waiting(0, "aa", own, given_back=1), rival, census=MIXED) == holds
    podless = waiting(0, spec=own, given_back=1, retry_at=10)
    assert not advise(podless, [rival], MIXED, at(10), PACE).hold


def test_with_no_view_of_the_nodes_a_giant_still_has_only_its_turn():
    giant = waiting(0, "aabb", short(5, 1))
    assert holds_for(giant, waiting(1), census=Census(None, START)) == 20


def test_a_gang_that_holds_nothing_keeps_its_pods_pending():
    advice = advise(waiting(1), [waiting(0, "aa")], CENSUS, at(10_000), PACE)
    assert (advice.give_back, advice.wake_at) == ("", None)


@pytest.mark.parametrize(
    ("others", "now", "held"),
    [
        ([], 9, True),
        ([], 10, False),
        ([waiting(0, "aa")], 10, True),
        ([waiting(0, "aa")], 610, False),
        ([waiting(2, "aa")], 10, False),
        ([waiting(0)], 10, False),
        ([waiting(0, given_back=1, retry_at=5)], 10, True),
        ([waiting(0, given_back=1, retry_at=15)], 10, False),
        ([waiting(0, "aabb", short(5, 1))], 10, False),
    ],
)
def test_a_gang_returns_after_its_backoff_and_behind_its_seniors(others, now, held):
    me = waiting(1, given_back=1, retry_at=10)
    assert bool(advise(me, others, CENSUS, at(now), PACE).hold) == held


def test_a_gang_that_can_never_fit_stays_out_while_others_wait_and_looks_for_new_nodes():
    giant = waiting(0, spec=short(5, 1), given_back=1, retry_at=10)
    advice = advise(giant, [waiting(1)], CENSUS, at(10), PACE)
    assert (advice.hold.reason, advice.wake_at) == ("NeverFits", at(30))
    grown = Census([Node(name=name, allocatable=TWO_GPUS) for name in "abc"], at(30))
    assert not advise(giant, [waiting(1)], grown, at(30), PACE).hold


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        (short(3, 1, minAvailable=2), make_status()),
        (short(3, 1, scheduling=BASIC), make_status()),
        (short(3, 1), make_status(running_time=at(5))),
    ],
)
def test_pods_that_can_work_are_never_given_back(spec, status):
    pods = [make_pod(0, "a"), make_pod(1, "a"), make_pod(2, created=9)]
    assert not waiting_gang(make_job(spec, status=status), pods, 0).nodes


def test_a_gang_that_waits_for_quota_is_no_contender():
    pods = [make_pod(0, unplaced=PodReason("SchedulingGated"))]
    status = make_status(given_back=GivenBack(1, START))
    assert waiting_gang(make_job(short(2, 1), status=status), pods, 0) is None


def requiring(operator, *values):
    terms = [{"matchExpressions": [{"key": "pool", "operator": operator, "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def taint(key, effect="NoSchedule"):
    return [{"key": key, "value": "x", "effect": effect}]


@pytest.mark.parametrize(
    ("tasks", "taints", "too_small"),
    [
        ([task("a", 4, gpus=1)], [], False),
        ([task("a", 5, gpus=1)], [], True),
        ([task("a", 5, gpus=1, minAvailable=4)], [], False),
        ([task("a", 1, gpus=3), task("b")], [], True),
        ([task("a", 3, gpus=1), task("b", 2, gpus=1)], [], True),
        ([task("a", 3, gpus=1, pod=requiring("In", "a"))], [], True),
        ([task("a", 3, gpus=1, pod=requiring("NotIn", "c"))], [], False),
        ([task("a", 3, gpus=1, pod=requiring("Gt", "1"))], [], True),
        ([task("a", 3, gpus=1)], taint("team"), True),
        ([task("a", 3, gpus=1)], taint("team", "PreferNoSchedule"), False),
        ([task("a", 3, gpus=1)], taint("node.kubernetes.io/not-ready"), False),
        ([task("a", 3, gpus=1)], taint("nvidia.com/gpu"), False),
        ([task("a", 3, gpus=1, pod={"tolerations": taint("team")})], taint("team"), False),
    ],
)
def test_a_cluster_is_too_small_only_if_that_is_certain(tasks, taints, too_small):
    nodes = [
        Node(
            name=name,
            allocatable=TWO_GPUS,
            labels={"pool": name},
            taints=tuple(Taint(**t) for t in own),
        )
        for name, own in [("a", ()), ("b", taints)]
    ]
    job = make_job({"tasks": tasks})
    never = Census(nodes, START).never(Demand.of(job, Quorum.of(job)))
    assert (never is not None) == too_small


def give_back(world):
    world.surroundings["placement"] = Placement(give_back="InTheWay", hold=Waiting("GaveBack"))
    world.settle()


def test_giving_back_is_no_incident_and_keeps_finished_work():
    world = World(short(4, 1, minSuccess=3, policies=[on("PodEvicted", "AbortJob")]))
    world.succeed("worker-0")
    world.start("worker-1")
    give_back(world)
    assert (world.phase, world.status.waiting.reason, world.names) == (
        "Pending",
        "GaveBack",
        ["worker-0"],
    )
    world.surroundings.clear()
    world.reap()
    assert len(world.names) == 4
    assert [pod.index for pod in world.created].count(0) == 1
    assert (world.counts, world.status.failures) == ((0, 0, 0), ())
    assert world.status.given_back.count == 1
