import pytest
from jsonschema import ValidationError

from gpujob import workloadbuilder as wb
from gpujob.workloadbuilder import ApiVersion
from tests.workloadbuilder.support import (
    ALL,
    OWNER,
    SINGLE,
    assert_valid,
    builder,
    claim,
    composite,
    gang,
    gang_of_groups,
    leaf,
    within,
)

WORKER = leaf(
    defaults=wb.Config(priority_class_name="high"),
    scheduling_policy=gang(4),
    scheduling_constraints=within("rack"),
    disruption_mode=ALL,
    resource_claims=[claim()],
)
TREE = composite(
    "root",
    leaf("driver", disruption_mode=SINGLE),
    composite("plain", WORKER),
    scheduling_policy=gang_of_groups(2),
    scheduling_constraints=within("zone"),
)
LOST_WITH_COMPOSITES = [("root", "schedulingPolicy"), ("root", "schedulingConstraints")]


@pytest.mark.parametrize("root", [WORKER, TREE], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("version", "release", "kinds"),
    [
        (ApiVersion.V1BETA1, "1.37", {"Workload", "PodGroup", "CompositePodGroup"}),
        (ApiVersion.V1ALPHA3, "1.37", {"Workload", "PodGroup", "CompositePodGroup"}),
        (ApiVersion.V1ALPHA2, "1.36", {"Workload", "PodGroup"}),
        (ApiVersion.V1ALPHA1, "1.35", {"Workload"}),
    ],
)
def test_objects_and_pods_suit_the_strict_schema_of_each_release(root, version, release, kinds):
    built = builder(root)
    objects = [built.workload(), *built.groups(str)]
    for obj in objects:
        converted = wb.convert(obj, version)
        assert (converted is not None) == (obj["kind"] in kinds)
        if converted:
            composite_kind = obj["kind"] == "CompositePodGroup"
            assert converted["apiVersion"] == (ApiVersion.V1ALPHA3 if composite_kind else version)
            assert_valid(converted, release)
    spec = {"containers": [{"name": "main"}], **wb.pod_link(objects[-1], version)}
    assert_valid({"apiVersion": "v1", "kind": "Pod", "spec": spec}, release)
    assert objects == [built.workload(), *built.groups(str)]


def test_the_schemas_would_notice_a_missed_rewrite():
    group = builder(leaf()).pod_group("worker", name="g") | {"apiVersion": ApiVersion.V1ALPHA2}
    with pytest.raises(ValidationError, match="workloadRef"):
        assert_valid(group, "1.36")


def test_1_36_spells_modes_and_references_its_own_way():
    *_, driver, worker = (wb.convert(g, ApiVersion.V1ALPHA2) for g in builder(TREE).groups(str))
    assert worker["spec"]["disruptionMode"] == "PodGroup"
    assert driver["spec"] == {
        "schedulingPolicy": {"basic": {}},
        "disruptionMode": "Pod",
        "podGroupTemplateRef": {
            "workload": {"workloadName": "demo", "podGroupTemplateName": "driver"}
        },
    }


def test_1_35_keeps_only_the_leaves_and_their_policies():
    assert wb.convert(builder(TREE).workload(), ApiVersion.V1ALPHA1)["spec"] == {
        "controllerRef": {"apiGroup": "example.com", "kind": "Trainer", "name": "demo"},
        "podGroups": [
            {"name": "driver", "policy": {"basic": {}}},
            {"name": "worker", "policy": {"gang": {"minCount": 4}}},
        ],
    }


def test_on_1_35_groups_of_one_template_stay_apart():
    def link(name):
        group = builder(WORKER).pod_group("worker", name=name)
        return wb.pod_link(group, ApiVersion.V1ALPHA1)["workloadRef"]

    assert link("a") == {"name": "demo", "podGroup": "worker", "podGroupReplicaKey": "a"}
    keys = {link(name)["podGroupReplicaKey"] for name in ("a.b", "a" * 100, "a" * 101)}
    assert len(keys) == 3
    assert all(key.isalnum() and len(key) <= 63 for key in keys)


@pytest.mark.parametrize(
    ("version", "lost"),
    [
        (ApiVersion.V1BETA1, []),
        (ApiVersion.V1ALPHA3, []),
        (ApiVersion.V1ALPHA2, LOST_WITH_COMPOSITES),
        (
            ApiVersion.V1ALPHA1,
            [
                *LOST_WITH_COMPOSITES,
                ("worker", "schedulingConstraints"),
                ("worker", "disruptionMode"),
                ("worker", "resourceClaims"),
                ("worker", "priorityClassName"),
            ],
        ),
    ],
)
def test_only_blocks_that_change_scheduling_count_as_lost(version, lost):
    assert wb.lost_blocks(builder(TREE).workload(), version) == lost


def test_lifted_leaves_must_fit_one_list():
    racks = [composite(f"r{r}", *(leaf(f"r{r}-{i}") for i in range(3))) for r in range(3)]
    with pytest.raises(wb.BuildError, match="at most 8 pod groups, not 9"):
        wb.convert(builder(composite("root", *racks)).workload(), ApiVersion.V1ALPHA2)


@pytest.mark.parametrize(
    ("version", "root"),
    [
        (ApiVersion.V1ALPHA3, TREE),
        (ApiVersion.V1ALPHA2, WORKER),
        (ApiVersion.V1ALPHA1, leaf(scheduling_policy=gang(2))),
    ],
)
def test_an_existing_workload_may_be_of_any_version(version, root):
    served = wb.convert(builder(root).workload(), version)
    assert wb.Builder.from_existing(served, owner=OWNER).groups(str) == builder(root).groups(str)
