"""What placement reads, plans and writes, with a script in place of the cluster."""

from dataclasses import replace

import msgspec
import pytest

from gpujob import gang
from gpujob.api.pods.record import PodReason, Queued
from gpujob.api.types.status import Condition, Phase
from gpujob.capacity import Census
from gpujob.gang import reads
from gpujob.gang.admission import kueue
from tests.gang.scenes import PACE, START, at, gang_of, make_job, make_pod, make_status
from tests.support.specs import short, task

NO_NODES = reads.Rivals({}, Census([], at(60)), at(61))


def observe(job, pods=(), serving="none", now=START, found=(), mode=gang.AUTO):
    """Returns what was observed, and the reads."""
    given = gang.GangState(mode, PACE, pods, refused=any(pod.is_refused for pod in pods))
    answers = {
        reads.Served: {kind for name in serving.split() for kind in gang.BACKENDS[name].kinds[0]},
        reads.Find: list(found),
        reads.FindAny: list(found),
        reads.Priorities: {},
        reads.OtherGangs: NO_NODES,
    }
    needs, asked = gang.needs(job, given, now), []
    try:
        while True:
            asked.append(needs.send(answers[type(asked[-1])] if asked else None))
    except StopIteration as end:
        return end.value, asked


def test_a_running_job_without_groups_reads_nothing():
    job = make_job(short(2), status=make_status(scheduler="none"))
    assert observe(job, [make_pod(0, "a"), make_pod(1, "b")])[1] == []


def test_only_a_lone_pod_that_asks_for_nothing_makes_do_with_old_discovery():
    def max_ages(spec):
        return {read.max_age for read in observe(make_job(spec))[1] if hasattr(read, "max_age")}

    assert max_ages(short(1)) == {600}
    assert max_ages(short(2)) == max_ages(short(1, queue="q")) == {15}
    assert max_ages(short(1, schedulerName="volcano")) == {1}


def test_nodes_are_listed_only_for_a_gang_that_stays_stuck():
    job, pods = make_job(short(2, 1), status=make_status()), [make_pod(0, "a"), make_pod(1)]
    early, asked = observe(job, pods)
    assert asked[-1] == reads.OtherGangs(census_since=None)
    assert gang.plan(job, early, START).wake_at == at(4)

    late, asked = observe(job, pods, now=at(60))
    assert asked[-1] == reads.OtherGangs(census_since=at(45))
    assert gang.plan(job, late, at(60)).placement.waiting.reason == "NeverFits"

    _, asked = observe(job, [make_pod(0), make_pod(1)], "kai", now=at(60))
    assert reads.OtherGangs not in map(type, asked)


def planned(job, *scene, now, **more):
    return gang.plan(job, observe(job, *scene, now=at(now), **more)[0], at(now))


def atomic(plan):
    [found] = (c for c in plan.placement.conditions if c.type == "AtomicPlacement")
    return found


@pytest.mark.parametrize("name", ["native", "volcano", "kai", "coscheduling"])
def test_a_gang_that_a_gang_scheduler_leaves_partly_placed_takes_turns(name):
    job, pods = make_job(short(2, 1), status=make_status()), [make_pod(0, "a"), make_pod(1)]
    binding = planned(job, pods, name, now=10)
    assert (atomic(binding).status, binding.wake_at) == ("True", at(21))
    stuck = planned(job, pods, name, now=601)
    assert (atomic(stuck).status, stuck.placement.give_back) == ("False", "PartlyPlaced")
    assert ("GangScheduling" in atomic(stuck).message) == (name == "native")

    later = make_job(short(2, 1), status=make_status(conditions=(atomic(stuck),)))
    assert atomic(planned(later, [make_pod(0, "a"), make_pod(1, "b")], name, now=700)) == atomic(
        stuck
    )


@pytest.mark.parametrize(
    "spec",
    [
        {"tasks": [task("worker", 2, pod={"schedulingGroup": {"podGroupName": "theirs"}})]},
        {
            "scheduling": gang_of(minGroupCount=1),
            "tasks": [task("worker", 2, minAvailable=2), task("other", 2)],
        },
    ],
)
def test_a_group_that_may_need_fewer_pods_gives_none_back(spec):
    job, pods = make_job(spec, status=make_status()), [make_pod(0, "a"), make_pod(1)]
    assert not planned(job, pods, "native", now=601).placement.give_back


def pod_group(**fields):
    metadata = {"name": "group", "creationTimestamp": START.isoformat()}
    return {"kind": "PodGroup", "metadata": metadata, "spec": {}, **fields}


UNSEEN = [make_pod(0, unplaced=None), make_pod(1, unplaced=None)]


@pytest.mark.parametrize(
    ("spec", "serving", "pods", "group", "expected"),
    [
        (short(2), "volcano kai", [], pod_group(), "kai"),
        (short(2, schedulerName="volcano"), "volcano kai", [], pod_group(), "none"),
        (short(2), "volcano", [], pod_group(status={"phase": "Pending"}), "volcano"),
        (short(2, queue="ml"), "volcano", [], pod_group(), "volcano"),
        (short(2), "coscheduling", UNSEEN, pod_group(status={"phase": "Pending"}), "none"),
        (short(2), "coscheduling", [], pod_group(), "coscheduling"),  # Between two attempts.
        (short(2), "coscheduling", [UNSEEN[0], make_pod(1)], pod_group(), "coscheduling"),
        (short(2), "kai", [make_pod(0, unplaced=PodReason("SchedulingGated"))], pod_group(), "kai"),
    ],
)
def test_auto_moves_on_from_a_scheduler_that_never_answers(spec, serving, pods, group, expected):
    job, first = make_job(spec, status=make_status()), serving.split()[0]
    assert planned(job, pods, serving, found=[group], now=29).placement.scheduler == first
    placement = planned(job, pods, serving, found=[group], now=30).placement
    assert placement.scheduler == expected
    assert list(placement.stranded) == (pods if expected != first else [])


@pytest.mark.parametrize(
    ("spec", "mode"), [(short(2), "kai"), (short(2, schedulerName="kai-scheduler"), gang.AUTO)]
)
def test_a_silent_scheduler_that_was_asked_for_is_kept_and_named(spec, mode):
    job = make_job(spec, status=make_status())
    placement = planned(job, UNSEEN, "kai", found=[pod_group()], mode=mode, now=30).placement
    assert (placement.scheduler, placement.waiting.reason) == ("kai", "GroupUnanswered")


def test_a_job_that_has_moved_on_does_not_go_back_for_its_next_attempt():
    left = Condition("SchedulerSubstituted", "True", "NoAnswer")
    job = make_job(short(2), status=make_status(scheduler="kai", conditions=(left,), attempt=1))
    placement = planned(job, [], "volcano kai", now=0).placement
    assert placement.scheduler == "kai"
    assert left in placement.conditions


def test_the_groups_follow_the_status_that_the_lifecycle_chose():
    job = make_job(short(3))
    plan = gang.plan(job, observe(job, serving="kai")[0], START)
    one_done = make_status(("worker", 3, 1))
    [group] = gang.groups(plan, one_done, ["worker"]).wanted
    assert group["spec"]["minMember"] == 2
    assert not gang.groups(plan, one_done).update
    assert not gang.groups(plan, msgspec.structs.replace(one_done, phase=Phase.FAILED)).wanted
    assert not gang.groups(replace(plan, observed=None), one_done, ["worker"]).wanted


def test_an_admission_system_is_read_only_while_it_holds_pods_back():
    job = make_job(short(2), status=make_status(), labels={kueue.QUEUE_LABEL: "q"})
    member = Queued("group", 2, held=True, system="Kueue")
    gated = [make_pod(0, unplaced=PodReason("SchedulingGated"), queued=member)]
    refusal = {"type": "QuotaReserved", "status": "False", "message": "too little"}
    observed, _ = observe(job, gated, found=[{"status": {"conditions": [refusal]}}])
    assert gang.plan(job, observed, START).placement.waiting.detail == "too little"
    _, asked = observe(job, [make_pod(0, "a", queued=member)])
    assert reads.FindAny not in map(type, asked)
