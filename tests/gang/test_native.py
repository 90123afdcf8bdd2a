"""Kubernetes' Workload API, in each release that has it."""

import pytest

from gpujob.api.reasons.messages import describe_waiting
from gpujob.lifecycle import Placement
from gpujob.manifests.ownership import owned
from tests.gang.scenes import (
    AFTER_WORKERS,
    ALL,
    RACK,
    SHARED,
    TEMPLATED,
    arrange,
    gang_of,
    make_job,
    make_status,
    member,
)
from tests.lifecycle.world import World
from tests.support.specs import BASIC, short, task
from tests.workloadbuilder.support import assert_valid

BETA, NO_COMPOSITES, ALPHA3, V136, V135 = 0, 1, 2, 4, 5  # Positions in the back end's `kinds`.
RICH = short(4, priorityClassName="high", scheduling=RACK | ALL | {"resourceClaims": [TEMPLATED]})
TREE = {
    "scheduling": RACK | ALL,
    "tasks": [
        task("master", scheduling={"resourceClaims": [SHARED]}),
        task("worker", 4, minAvailable=3),
        task("report", dependsOn=AFTER_WORKERS | {"condition": "Succeeded"}),
    ],
}
PARENT = {"apiVersion": "example.com/v1", "kind": "Sweep", "name": "s", "uid": "s-uid"}
OWNED = {"ownerReferences": [PARENT | {"controller": True}]}
TEMPLATE = {"scheduling.k8s.io/group-template-name": "trial"}


def native(spec, variant=BETA, **scene):
    return arrange("native", make_job(spec), variant, **scene)


def policies(arrangement):
    """Of the groups."""
    return [group["spec"]["schedulingPolicy"] for group in arrangement.objects[1:]]


def names(arrangement):
    return [item["metadata"]["name"] for item in arrangement.objects]


@pytest.mark.parametrize("spec", [short(1), short(3), RICH, TREE])
@pytest.mark.parametrize(
    ("variant", "release"),
    [(BETA, "1.37"), (NO_COMPOSITES, "1.37"), (ALPHA3, "1.37"), (V136, "1.36"), (V135, "1.35")],
)
def test_everything_fits_the_releases_strict_schema(spec, variant, release):
    job = make_job(spec)
    arrangement = arrange("native", job, variant)
    pods = [member(job, arrangement, name) for name in job.tasks]
    for item in (*(owned(job, group) for group in arrangement.objects), *pods):
        assert_valid(item, release)
    assert all(("workloadRef" if variant == V135 else "schedulingGroup") in p["spec"] for p in pods)


def test_a_basic_job_has_a_workload_and_a_group_too():
    arrangement = native(short(1))
    assert [item["kind"] for item in arrangement.objects] == ["Workload", "PodGroup"]
    assert policies(arrangement) == [{"basic": {}}]


def test_disrupting_all_makes_even_one_pod_a_gang():
    assert policies(native(short(1, scheduling=ALL))) == [{"gang": {"minCount": 1}}]


def test_claims_and_priority_are_the_same_on_group_and_pod():
    arrangement = native(RICH)
    group, pod = arrangement.objects[1]["spec"], member(make_job(RICH), arrangement)["spec"]
    assert group["resourceClaims"] == pod["resourceClaims"] == [TEMPLATED]
    assert group["priorityClassName"] == pod["priorityClassName"] == "high"


@pytest.mark.parametrize(("stored", "expected"), [({}, "high"), ({"priority": 0}, None)])
def test_pods_keep_their_priority_class_where_the_server_drops_the_groups(stored, expected):
    """A server that gives groups a priority also fills in its value."""
    spec = short(2, priorityClassName="high")
    workload, group = native(spec, V136).objects
    del workload["spec"]["podGroupTemplates"][0]["priorityClassName"]
    del group["spec"]["priorityClassName"]
    group["spec"] |= stored
    later = native(spec, V136, found=[workload, group])
    assert member(make_job(spec), later, attempt=1)["spec"].get("priorityClassName") == expected


def test_tasks_with_differing_priorities_get_one_and_are_told():
    tasks = [task(name, pod={"priorityClassName": name}) for name in ("high", "low")]
    job = make_job({"tasks": tasks})
    arrangement = arrange("native", job)
    assert member(job, arrangement, "low")["spec"]["priorityClassName"] == "high"
    assert arrangement.ignored == ["spec.tasks[1].template.spec.priorityClassName"]


def test_tasks_with_their_own_minimums_become_a_tree():
    arrangement = native(TREE)
    _, root, master, worker, report = arrangement.objects
    assert root["kind"] == "CompositePodGroup"
    assert policies(arrangement) == [
        {"gang": {"minGroupCount": 2}},
        *({"gang": {"minCount": count}} for count in (1, 3, 1)),
    ]
    for leaf in (master, worker):
        assert leaf["spec"]["parentCompositePodGroupName"] == root["metadata"]["name"]
        assert leaf["spec"]["disruptionMode"] == {"all": {}}
    assert "parentCompositePodGroupName" not in report["spec"]
    link = member(make_job(TREE), arrangement)["spec"]["schedulingGroup"]
    assert link == {"podGroupName": worker["metadata"]["name"]}
    assert not arrangement.ignored


def test_a_stated_group_count_is_used_and_a_task_may_be_named_job():
    tasks = [task("job", scheduling=BASIC), task("worker", 2)]
    arrangement = native({"scheduling": gang_of(minGroupCount=1), "tasks": tasks})
    assert policies(arrangement)[:2] == [{"gang": {"minGroupCount": 1}}, {"basic": {}}]


@pytest.mark.parametrize(("count", "variant"), [(2, NO_COMPOSITES), (2, V136), (9, BETA)])
def test_with_no_composite_the_group_is_flat_and_says_what_was_lost(count, variant):
    tasks = [task(f"t{i}", 2, minAvailable=1) for i in range(count)]
    arrangement = native({"tasks": tasks}, variant)
    assert policies(arrangement) == [{"gang": {"minCount": count}}]
    assert "spec.tasks[1].minAvailable" in arrangement.ignored


def test_what_135_lacks_and_what_a_gate_drops_is_reported():
    blocks = ["schedulingConstraints", "disruptionMode", "resourceClaims"]
    assert native(RICH, V135).ignored == [f"spec.scheduling.{block}" for block in blocks]
    found = native(RICH).objects
    del found[0]["spec"]["podGroupTemplates"][0]["schedulingConstraints"]
    again = native(RICH, found=found)
    assert again.ignored == ["spec.scheduling.schedulingConstraints"]
    assert again.objects == found


def test_objects_are_found_by_reference_whatever_their_names():
    workload, group = native(short(2)).objects
    workload["metadata"], group["metadata"] = {"name": "w"}, {"name": "g"}
    group["spec"]["workloadRef"]["workloadName"] = "w"
    assert names(native(short(2), found=[workload, group])) == ["w", "g"]


@pytest.mark.parametrize("edited", [short(3), short(5, scheduling=gang_of(3))])
def test_a_gang_is_resized_in_place(edited):
    before = native(short(2))
    after = native(edited, found=before.objects, occupied=True)
    assert names(after) == names(before)
    template = after.objects[0]["spec"]["podGroupTemplates"][0]
    assert [template["schedulingPolicy"]] == policies(after) == [{"gang": {"minCount": 3}}]


@pytest.mark.parametrize(
    ("edited", "variant"),
    [(short(3), V136), (short(3), V135), (short(2, priorityClassName="high"), BETA)],
)
def test_an_edit_to_a_frozen_field_waits_until_the_pods_have_gone(edited, variant):
    before = native(short(2), variant)
    during = native(edited, variant, found=before.objects, occupied=True)
    assert during.objects == before.objects
    assert "until a restart" in during.ignored[0]
    assert "priorityClassName" not in member(make_job(edited), during)["spec"]
    after = native(edited, variant, found=before.objects)
    assert set(names(after)).isdisjoint(names(before))
    assert not after.ignored


def test_finished_pods_lower_the_groups_quorum_and_not_the_templates():
    before = native(short(4))
    after = native(short(4), found=before.objects, status=make_status(("worker", 4, 3)))
    assert after.objects[0] == before.objects[0]
    assert policies(after) == [{"gang": {"minCount": 1}}]
    assert policies(native(short(4), found=after.objects)) == [{"gang": {"minCount": 4}}]


@pytest.mark.parametrize(
    ("spec", "variant", "tasks"),
    [
        (short(4), V136, [("worker", 4, 1)]),
        (short(4), V135, [("worker", 4, 1)]),
        (TREE, BETA, [("master", 1, 1), ("worker", 4, 0)]),
    ],
)
def test_a_pod_stays_out_of_a_frozen_group_whose_quorum_is_impossible(spec, variant, tasks):
    found = native(spec, variant).objects
    arrangement = native(spec, variant, found=found, status=make_status(*tasks), occupied=True)
    assert "worker" in arrangement.stranded
    assert {"schedulingGroup", "workloadRef"}.isdisjoint(
        member(make_job(spec), arrangement)["spec"]
    )


def test_a_pod_that_already_waits_in_such_a_group_is_made_again_for_free():
    world = World(short(2))
    world.succeed("worker-0")
    before = world.uids()
    world.surroundings["placement"] = Placement(stranded=(world.pods["worker-1"],))
    plan = world.decide()
    assert plan.delete == (world.pods["worker-1"],)
    world.store(plan)
    world.surroundings.clear()
    world.settle()
    assert [name for name, uid in world.uids().items() if uid != before[name]] == ["worker-1"]
    assert world.counts == (0, 0, 0)


def parents_workload(uid="s-uid"):
    trial = {"name": "trial", "priorityClassName": "high", "resourceClaims": [TEMPLATED]}
    root = {"name": "all", **BASIC, "podGroupTemplates": [trial | gang_of(5)]}
    return {
        "metadata": {"name": "w", "ownerReferences": [PARENT | {"uid": uid, "controller": True}]},
        "spec": {"compositePodGroupTemplates": [root]},
    }


@pytest.mark.parametrize("key", ["parent-compositepodgroup", "parent-composite-podgroup"])
def test_a_child_makes_its_group_from_the_parents_template(key):
    annotations = TEMPLATE | {f"scheduling.k8s.io/{key}": "above"}
    job = make_job(short(2, scheduling=RACK), annotations=annotations, **OWNED)
    arrangement = arrange("native", job, inherited=[parents_workload()])
    [group] = arrangement.objects
    assert group["spec"]["workloadRef"] == {"workloadName": "w", "templateName": "trial"}
    assert group["spec"]["parentCompositePodGroupName"] == "above"
    assert group["spec"]["schedulingPolicy"] == {"gang": {"minCount": 5}}
    pod = member(job, arrangement)["spec"]
    assert (pod["priorityClassName"], pod["resourceClaims"]) == ("high", [TEMPLATED])
    assert arrangement.ignored == ["spec.scheduling"]


@pytest.mark.parametrize(
    ("inherited", "words"),
    [
        ([], "Waiting for the Workload of Sweep s"),
        ([parents_workload("of-a-namesake")], "Waiting for the Workload of Sweep s"),
        ([parents_workload()], "needs a parent CompositePodGroup"),
    ],
)
def test_a_child_waits_for_a_workload_that_it_can_use(inherited, words):
    job = make_job(short(2), annotations=TEMPLATE, **OWNED)
    assert words in describe_waiting(arrange("native", job, inherited=inherited).hold)


def test_a_child_without_the_annotation_makes_nothing_and_is_not_atomic():
    job = make_job(short(2), **OWNED)
    arrangement = arrange("native", job, inherited=[parents_workload()])
    assert (arrangement.objects, arrangement.hold, arrangement.atomic) == ((), None, False)
    assert "schedulingGroup" not in member(job, arrangement)["spec"]


def test_a_template_that_names_its_group_is_left_alone():
    link = {"schedulingGroup": {"podGroupName": "mine"}}
    job = make_job({"tasks": [task("worker", 2, pod=link)]}, annotations=TEMPLATE, **OWNED)
    arrangement = arrange("native", job)
    assert (arrangement.objects, arrangement.hold) == ((), None)
    assert link.items() <= member(job, arrangement)["spec"].items()
