import pytest

from gpujob import workloadbuilder as wb
from tests.workloadbuilder.support import (
    ALL,
    BASIC,
    SINGLE,
    claim,
    composite,
    errors,
    gang,
    gang_of_groups,
    leaf,
    within,
)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (None, 3), (3, None)])
def test_a_leaf_gang_can_be_resized(before, after):
    def tree(size, replicas):
        sized = [wb.default_min_count(replicas)]
        return composite("root", leaf(scheduling_policy=gang(size), callbacks=sized))

    assert errors(tree(after, replicas=8), old=tree(before, replicas=4)) == []


def test_a_new_size_is_still_checked():
    new, old = leaf(scheduling_policy=gang(0)), leaf(scheduling_policy=gang(-1))
    assert errors(new, old) == ["INVALID worker.schedulingPolicy.gang.minCount"]


@pytest.mark.parametrize("structural", [True, False])
@pytest.mark.parametrize(
    ("block", "field", "one", "other"),
    [
        ("scheduling_policy", "schedulingPolicy", BASIC, gang(2)),
        ("scheduling_constraints", "schedulingConstraints", within("rack"), within("zone")),
        ("disruption_mode", "disruptionMode", SINGLE, ALL),
        ("resource_claims", "resourceClaims", [claim("a")], [claim("a", "other")]),
    ],
)
def test_a_block_cannot_be_changed_added_or_removed(block, field, one, other, structural):
    for before, after in ((one, other), (None, one), (one, None)):
        new, old = leaf(**{block: after}), leaf(**{block: before})
        assert errors(new, old, structural_validation=structural) == [f"INVALID worker.{field}"]


def test_a_composite_gang_cannot_be_resized():
    def tree(size):
        return composite("root", leaf("a"), leaf("b"), scheduling_policy=gang_of_groups(size))

    assert errors(tree(1), old=tree(2)) == ["INVALID root.schedulingPolicy"]


def test_what_the_controller_supplies_is_frozen_too():
    new = leaf(defaults=wb.Config(scheduling_policy=gang(2), priority_class_name="high"))
    old = leaf(defaults=wb.Config(scheduling_policy=BASIC))
    assert errors(new, old) == ["INVALID worker.schedulingPolicy", "INVALID worker"]


def test_an_old_item_of_input_alone_is_compared_by_its_input():
    new = leaf(defaults=wb.Config(scheduling_policy=BASIC, priority_class_name="high"))
    assert errors(new, old=leaf()) == []


def test_an_empty_list_is_no_change():
    assert errors(leaf(resource_claims=[], scheduling_constraints=within()), old=leaf()) == []


def test_children_are_paired_by_name():
    a, b = leaf("a", scheduling_policy=gang(0)), leaf("b", scheduling_policy=BASIC)
    assert errors(composite("root", a, b), old=composite("root", b, a)) == []


def test_children_cannot_be_added_or_removed():
    new, old = composite("root", leaf("a"), leaf("c")), composite("root", leaf("a"), leaf("b"))
    assert errors(new, old) == ["FORBIDDEN c", "FORBIDDEN root"]


def test_a_leaf_cannot_become_a_composite():
    assert errors(composite("root", leaf("a")), old=leaf("root")) == ["FORBIDDEN a"]


def test_claims_are_paired_by_name():
    new = leaf(resource_claims=[claim("new", "B_"), claim("OLD", "B_")])
    assert errors(new, old=leaf(resource_claims=[claim("OLD", "B_")])) == [
        "INVALID worker.resourceClaims[0].resourceClaimName",
        "INVALID worker.resourceClaims",
    ]


def test_allow_lists_apply_to_unchanged_values():
    item = leaf(scheduling_policy=gang(2))
    assert errors(item, item, allowed_policies=["basic"]) == ["FORBIDDEN worker.schedulingPolicy"]


def test_a_renamed_root_is_the_controllers_fault():
    assert errors(leaf(scheduling_policy=gang(0)), old=leaf("other")) == ["INTERNAL worker"]
