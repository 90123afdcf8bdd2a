from dataclasses import replace

import pytest

from gpujob import workloadbuilder as wb
from tests.workloadbuilder.support import (
    ALL,
    BASIC,
    OWNER,
    assert_valid,
    builder,
    claim,
    composite,
    gang,
    gang_of_groups,
    leaf,
    within,
)

FULL = leaf(
    defaults=wb.Config(priority_class_name="high"),
    scheduling_policy=gang(4),
    scheduling_constraints=within("rack"),
    disruption_mode=ALL,
    resource_claims=[claim()],
)
FULL_FIELDS = {
    "schedulingPolicy": {"gang": {"minCount": 4}},
    "schedulingConstraints": {"topology": [{"key": "rack"}]},
    "disruptionMode": {"all": {}},
    "resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}],
    "priorityClassName": "high",
}
NESTED = composite(
    "root", leaf("driver"), composite("middle", FULL), scheduling_policy=gang_of_groups(2)
)


def template(item):
    (only,) = builder(item).workload()["spec"]["podGroupTemplates"]
    del only["name"]
    return only


def test_a_leaf_becomes_a_workload_and_a_pod_group():
    built = builder(FULL)
    assert built.workload() == {
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "Workload",
        "metadata": {"name": "demo", "namespace": "ml", "ownerReferences": [OWNER]},
        "spec": {
            "controllerRef": {"apiGroup": "example.com", "kind": "Trainer", "name": "demo"},
            "podGroupTemplates": [{"name": "worker", **FULL_FIELDS}],
        },
    }
    assert built.pod_group("worker", name="group") == {
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": "group", "namespace": "ml", "ownerReferences": [OWNER]},
        "spec": {"workloadRef": {"workloadName": "demo", "templateName": "worker"}, **FULL_FIELDS},
    }


def test_no_policy_means_basic():
    assert template(leaf()) == {"schedulingPolicy": {"basic": {}}}


def test_input_replaces_a_default_whole():
    item = leaf(defaults=wb.Config(scheduling_policy=gang(3)), scheduling_policy=gang())
    with pytest.raises(wb.BuildError, match=r"worker\.schedulingPolicy\.gang\.minCount"):
        builder(item).workload()


def test_empty_input_keeps_the_defaults():
    item = leaf(
        defaults=wb.Config(
            scheduling_policy=gang(4),
            scheduling_constraints=within("rack"),
            disruption_mode=ALL,
            resource_claims=(claim(),),
            priority_class_name="high",
        ),
        scheduling_policy=wb.SchedulingPolicy(),
        scheduling_constraints=within(),
        disruption_mode=wb.DisruptionMode(),
        resource_claims=[],
    )
    assert template(item) == FULL_FIELDS


def test_of_two_members_input_keeps_the_weaker_and_defaults_the_stronger():
    both = {
        "scheduling_policy": wb.SchedulingPolicy(basic=BASIC.basic, gang=gang(2).gang),
        "disruption_mode": wb.DisruptionMode(single=wb.DisruptSingle(), all=wb.DisruptAll()),
    }
    assert template(leaf(**both)) == {
        "schedulingPolicy": {"basic": {}},
        "disruptionMode": {"single": {}},
    }
    assert template(leaf(defaults=wb.Config(**both))) == {
        "schedulingPolicy": {"gang": {"minCount": 2}},
        "disruptionMode": {"all": {}},
    }


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (gang(), {"gang": {"minCount": 2}}),
        (gang(5), {"gang": {"minCount": 5}}),
        (BASIC, {"basic": {}}),
        (None, {"basic": {}}),
    ],
)
def test_the_first_default_count_sizes_only_an_unsized_gang(policy, expected):
    callbacks = [wb.default_min_count(2), wb.default_min_count(9)]
    item = leaf(scheduling_policy=policy, callbacks=callbacks)
    assert template(item) == {"schedulingPolicy": expected}


def test_a_composite_counts_groups_drops_claims_and_passes_nothing_down():
    defaults = wb.Config(
        scheduling_policy=gang(1), resource_claims=(claim(),), priority_class_name="high"
    )
    spec = builder(composite("root", leaf(), defaults=defaults)).workload()["spec"]
    assert spec["compositePodGroupTemplates"] == [
        {
            "name": "root",
            "schedulingPolicy": {"gang": {"minGroupCount": 1}},
            "priorityClassName": "high",
            "podGroupTemplates": [{"name": "worker", "schedulingPolicy": {"basic": {}}}],
        }
    ]


def test_the_tree_is_compiled_once_and_results_are_copies():
    calls = []
    built = builder(replace(FULL, callbacks=[lambda config: calls.append(config) or config]))
    built.validate()
    for obj in (built.workload(), built.pod_group("worker", name="a")):
        obj["metadata"]["ownerReferences"][0].clear()
        obj["spec"].get("podGroupTemplates", [obj["spec"]])[0]["schedulingPolicy"].clear()
    assert built.workload() == builder(FULL).workload()
    assert len(calls) == 1


def test_groups_are_linked_to_their_parents_and_come_root_first():
    built = builder(NESTED)
    groups = built.groups("g-{}".format)
    assert [
        (g["kind"], g["metadata"]["name"], g["spec"].get("parentCompositePodGroupName"))
        for g in groups
    ] == [
        ("CompositePodGroup", "g-root", None),
        ("CompositePodGroup", "g-middle", "g-root"),
        ("PodGroup", "g-driver", "g-root"),
        ("PodGroup", "g-worker", "g-middle"),
    ]
    assert groups[1] == built.composite_pod_group("middle", name="g-middle", parent="g-root")
    assert groups[3] == built.pod_group("worker", name="g-worker", parent="g-middle")
    for obj in (built.workload(), *groups):
        assert_valid(obj)


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [
        ("pod_group", "absent", "no pod group template"),
        ("pod_group", "root", "no pod group template"),
        ("composite_pod_group", "driver", "no composite template"),
        ("pod_group", "worker", "needs a parent"),
        ("composite_pod_group", "middle", "needs a parent"),
    ],
)
def test_a_group_needs_its_template_and_its_parent(method, name, message):
    with pytest.raises(wb.BuildError, match=message):
        getattr(builder(NESTED), method)(name, name="group")


def test_an_owner_in_the_core_group_has_no_api_group():
    spec = builder(leaf(), owner=OWNER | {"apiVersion": "v1"}).workload()["spec"]
    assert spec["controllerRef"] == {"kind": "Trainer", "name": "demo"}


@pytest.mark.parametrize("owner", [None, {"name": "demo"}, OWNER | {"apiVersion": "a/b/c"}])
def test_only_building_needs_a_sound_owner(owner):
    built = builder(leaf(), owner=owner)
    assert built.validate() == []
    with pytest.raises(wb.BuildError, match="owner"):
        built.workload()


def test_an_existing_workload_gives_groups_from_its_templates_as_stored():
    workload = builder(FULL, name="parent", namespace="other").workload()
    stored = workload["spec"]["podGroupTemplates"][0]
    stored |= {"priority": 0, "preemptionPolicy": "Never"}
    existing = wb.Builder.from_existing(workload)
    stored["schedulingPolicy"].clear()

    group = existing.pod_group("worker", name="child")
    assert group["metadata"] == {"name": "child", "namespace": "other"}
    assert group["spec"] == FULL_FIELDS | {
        "priority": 0,
        "workloadRef": {"workloadName": "parent", "templateName": "worker"},
    }


def test_an_existing_workload_is_never_recompiled():
    existing = wb.Builder.from_existing(builder(NESTED).workload(), owner=OWNER)
    assert existing.groups(str) == builder(NESTED).groups(str)
    assert [error.type for error in existing.validate()] == [wb.ErrorType.INTERNAL]
    with pytest.raises(wb.BuildError, match="only makes groups"):
        existing.workload()
