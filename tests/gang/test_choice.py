import pytest

from gpujob import gang
from gpujob.gang.choice import candidates, choose
from gpujob.gang.conditions import conditions as conditions_of
from gpujob.manifests import JobManifests
from tests.gang.scenes import ALL, RACK, SHARED, TEMPLATED, arrange, choice_of, make_job, member
from tests.support.specs import short, task

EVERY = "native volcano kai coscheduling"


def chosen(spec, served, mode="auto"):
    kinds = [kind for name in served.split() for kind in gang.BACKENDS[name].kinds[0]]
    return choose(candidates(make_job(spec), mode), kinds)


@pytest.mark.parametrize(
    ("spec", "served", "expected"),
    [
        (short(2), "", "none"),
        (short(2), EVERY, "native"),
        (short(2), "volcano kai coscheduling", "volcano"),
        (short(2), "kai coscheduling", "kai"),
        (short(2), "coscheduling", "coscheduling"),
        (short(1), "volcano kai coscheduling", "none"),
        (short(1), "native", "native"),
        (short(1, queue="research"), EVERY, "volcano"),
        (short(2, schedulerName="volcano"), EVERY, "volcano"),
        (short(2, schedulerName="volcano"), "native kai", "native"),
        (short(2, schedulerName="volcano"), "kai coscheduling", "none"),
        (short(2, schedulerName="yunikorn"), EVERY, "yunikorn"),
        (short(2, schedulerName="kai-scheduler"), EVERY, "kai"),
        (short(2, schedulerName="kai-scheduler"), "native", "none"),
        (short(2, schedulerName="scheduler-plugins-scheduler"), EVERY, "coscheduling"),
        (short(2, schedulerName="our-own"), EVERY, "coscheduling"),
        (short(2, schedulerName="our-own"), "volcano", "none"),
        (short(2, schedulerName="default-scheduler"), "volcano coscheduling", "none"),
        ({"tasks": [task("a", pod={"schedulerName": "volcano"})]}, EVERY, "volcano"),
    ],
)
def test_auto_picks_from_what_is_served_and_what_the_job_names(spec, served, expected):
    assert chosen(spec, served).backend.name == expected


def test_a_forced_back_end_that_is_not_served_holds_the_job():
    hold = chosen(short(2), "native", "kai").arrange(make_job(short(2)), gang.GroupState()).hold
    assert (hold.reason, hold.name, hold.system) == ("KindNotServed", "scheduling.run.ai", "kai")


def conditions(name, spec):
    job = make_job(spec)
    return {c.type: c for c in conditions_of(job, choice_of(name), arrange(name, job))}


@pytest.mark.parametrize(
    "spec",
    [
        short(2, schedulerName="volcano"),
        {"tasks": [task("worker", pod={"schedulerName": "volcano"})]},
    ],
)
@pytest.mark.parametrize("name", ["none", "native"])
def test_without_volcano_its_name_means_the_default_scheduler(name, spec):
    job = make_job(spec)
    assert "schedulerName" not in member(job, arrange(name, job))["spec"]
    assert "the default scheduler" in conditions(name, spec)["SchedulerSubstituted"].message


def test_another_scheduler_name_is_kept():
    job = make_job(short(2, schedulerName="ours"))
    assert member(job, arrange("coscheduling", job))["spec"]["schedulerName"] == "ours"


@pytest.mark.parametrize("name", gang.BACKENDS)
def test_a_gang_is_told_whether_placement_is_atomic(name):
    assert conditions(name, short(1)) == {}
    [condition] = conditions(name, short(2)).values()
    assert (condition.type, condition.status) == ("AtomicPlacement", str(name != "none"))


EVERYTHING = {
    "queue": "research",
    "networkTopology": {"highestTierAllowed": 1},
    "scheduling": RACK | ALL | {"resourceClaims": [SHARED, TEMPLATED]},
    "tasks": [task("worker", 2)],
}
BLOCKS = ["schedulingConstraints", "disruptionMode", "resourceClaims"]


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("native", ["queue", "networkTopology"]),
        ("volcano", BLOCKS),
        ("coscheduling", [*BLOCKS, "queue", "networkTopology"]),
        ("yunikorn", [*BLOCKS, "networkTopology"]),
        ("kai", [*BLOCKS, "networkTopology"]),
        ("none", [*BLOCKS, "queue", "networkTopology"]),
    ],
)
def test_what_a_back_end_cannot_honor_is_reported(name, lost):
    condition = conditions(name, EVERYTHING)["SchedulingHonored"]
    fields = condition.message.partition(": ")[2].split(", ")
    assert condition.status == "False"
    assert [field.rpartition(".")[2] for field in fields] == lost


def test_the_report_is_bounded():
    spec = {"tasks": [task(f"t{i}", 2, scheduling=RACK) for i in range(100)]}
    assert conditions("none", spec)["SchedulingHonored"].message.endswith(" and 92 more")


@pytest.mark.parametrize("name", gang.BACKENDS)
def test_a_named_claim_is_shared_under_any_scheduler(name):
    job = make_job(short(2, scheduling={"resourceClaims": [SHARED]}))
    arrangement = arrange(name, job)
    assert member(job, arrangement)["spec"]["resourceClaims"] == [SHARED]
    assert not arrangement.ignored


@pytest.mark.parametrize(
    ("spec", "mode", "groups"),
    [
        (short(2), "auto", []),
        (short(2, schedulerName="volcano"), "auto", ["PodGroup"]),
        (short(2, schedulerName="volcano"), "none", []),
        (short(2), "native", ["Workload", "PodGroup"]),
    ],
)
def test_render_shows_the_groups_before_the_pods(spec, mode, groups):
    rendered = JobManifests(make_job(spec).stored).render(mode)
    assert [item["kind"] for item in rendered] == [*groups, "Pod", "Pod"]
