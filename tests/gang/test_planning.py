"""What placement reads, plans and writes, with a script in place of the cluster."""

from dataclasses import replace

import msgspec

from gpujob import gang
from gpujob.api.pods.record import PodReason, Queued
from gpujob.api.types.status import Phase
from gpujob.capacity import Census
from gpujob.gang import reads
from gpujob.gang.admission import kueue
from tests.gang.scenes import PACE, START, at, make_job, make_pod, make_status
from tests.support.specs import short

NO_NODES = reads.Rivals({}, Census([], at(60)), at(61))


def observe(job, pods=(), serving="none", now=START, found=()):
    """Returns what was observed, and the reads."""
    given = gang.GangState(gang.AUTO, PACE, pods, refused=any(pod.is_refused for pod in pods))
    answers = {
        reads.Served: set(gang.BACKENDS[serving].kinds[0]),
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


def test_nodes_are_listed_only_for_a_gang_that_stays_stuck_with_no_gang_scheduler():
    job, pods = make_job(short(2, 1), status=make_status()), [make_pod(0, "a"), make_pod(1)]
    early, asked = observe(job, pods)
    assert asked[-1] == reads.OtherGangs(census_since=None)
    assert gang.plan(job, early, START).wake_at == at(4)

    late, asked = observe(job, pods, now=at(60))
    assert asked[-1] == reads.OtherGangs(census_since=at(45))
    assert gang.plan(job, late, at(60)).placement.waiting.reason == "NeverFits"

    _, asked = observe(job, pods, "kai", now=at(60))
    assert {type(read) for read in asked} == {reads.Served, reads.Find}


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
