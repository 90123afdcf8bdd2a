from dataclasses import replace

import pytest

from gpujob import workloadbuilder as wb
from tests.workloadbuilder.support import (
    ALL,
    BASIC,
    SINGLE,
    builder,
    claim,
    composite,
    errors,
    gang,
    gang_of_groups,
    leaf,
    within,
)

BOTH_POLICIES = wb.SchedulingPolicy(basic=wb.BasicPolicy(), gang=wb.GangPolicy(min_count=1))
BOTH_MODES = wb.DisruptionMode(single=wb.DisruptSingle(), all=wb.DisruptAll())
EMPTY_UNIONS = [
    ({"scheduling_policy": wb.SchedulingPolicy()}, "INVALID worker.schedulingPolicy"),
    ({"disruption_mode": wb.DisruptionMode()}, "INVALID worker.disruptionMode"),
]
MALFORMED = [
    ({"scheduling_policy": BOTH_POLICIES}, "INVALID worker.schedulingPolicy"),
    ({"scheduling_policy": gang(0)}, "INVALID worker.schedulingPolicy.gang.minCount"),
    ({"scheduling_policy": gang(2**31)}, "INVALID worker.schedulingPolicy.gang.minCount"),
    ({"disruption_mode": BOTH_MODES}, "INVALID worker.disruptionMode"),
    (
        {"scheduling_constraints": within("", "b")},
        "TOO_MANY worker.schedulingConstraints.topology",
    ),
    (
        {"scheduling_constraints": within("")},
        "REQUIRED worker.schedulingConstraints.topology[0].key",
    ),
    ({"resource_claims": (claim(""),)}, "REQUIRED worker.resourceClaims[0].name"),
    ({"resource_claims": (claim("gpu\n"),)}, "INVALID worker.resourceClaims[0].name"),
    ({"resource_claims": (claim("a" * 64),)}, "INVALID worker.resourceClaims[0].name"),
    ({"resource_claims": (claim(source=None),)}, "INVALID worker.resourceClaims[0]"),
    ({"resource_claims": (claim(template="t"),)}, "INVALID worker.resourceClaims[0]"),
    (
        {"resource_claims": (claim(source=""),)},
        "INVALID worker.resourceClaims[0].resourceClaimName",
    ),
    (
        {"resource_claims": (claim(source=None, template="a" * 254),)},
        "INVALID worker.resourceClaims[0].resourceClaimTemplateName",
    ),
    ({"resource_claims": (claim(), claim())}, "DUPLICATE worker.resourceClaims[1]"),
    ({"resource_claims": tuple(map(claim, "abcde"))}, "TOO_MANY worker.resourceClaims"),
]


@pytest.mark.parametrize(("blocks", "error"), MALFORMED + EMPTY_UNIONS)
def test_malformed_input_is_refused_unless_unchanged_or_the_layer_is_off(blocks, error):
    item = leaf(**blocks)
    assert errors(item) == [error]
    assert errors(item, old=item) == []
    assert errors(item, structural_validation=False) == []


@pytest.mark.parametrize(("blocks", "error"), MALFORMED)
def test_defaults_and_callbacks_are_always_checked(blocks, error):
    from_callback = leaf(callbacks=[lambda config: replace(config, **blocks)])
    assert errors(leaf(defaults=wb.Config(**blocks)), structural_validation=False) == [error]
    assert errors(from_callback, structural_validation=False) == [error]


def test_values_at_every_limit_are_accepted():
    item = leaf(
        "a" * 63,
        scheduling_policy=gang(2**31 - 1),
        scheduling_constraints=within("a" * 253 + "/" + "B" * 63),
        disruption_mode=ALL,
        resource_claims=[claim(letter * 63, "s" * 253) for letter in "abcd"],
    )
    assert errors(item) == []


@pytest.mark.parametrize(
    ("key", "broken_rules"),
    [
        ("example.com/My_rack.1", 0),
        ("a" * 64, 1),
        ("a" * 254 + "/b", 1),
        ("Example.com/rack", 1),
        ("a/b/c", 1),
        ("/rack", 1),
        ("rack\n", 1),
        ("räck", 1),
        ("example.com/", 2),
        ("!" * 64, 2),
    ],
)
def test_a_key_is_reported_once_for_each_rule_that_it_breaks(key, broken_rules):
    error = "INVALID worker.schedulingConstraints.topology[0].key"
    assert errors(leaf(scheduling_constraints=within(key))) == [error] * broken_rules


def test_allow_lists_deny_by_default():
    item = leaf(scheduling_policy=gang(2), defaults=wb.Config(disruption_mode=SINGLE))
    assert list(map(str, wb.Builder(item, name="demo", namespace="ml").validate())) == [
        "worker.schedulingPolicy: gang is not supported: leave this unset",
        "worker.disruptionMode: single is not supported: leave this unset",
    ]


def test_allow_lists_judge_what_callbacks_return():
    item = leaf(
        scheduling_policy=BASIC, callbacks=[lambda c: replace(c, scheduling_policy=gang(2))]
    )
    (error,) = builder(item, allowed_policies=["basic"]).validate()
    assert error == wb.FieldError(
        wb.ErrorType.FORBIDDEN, "worker.schedulingPolicy", "gang is not supported: use basic"
    )


def test_disrupting_all_needs_a_gang():
    item = leaf(defaults=wb.Config(scheduling_policy=BASIC), disruption_mode=ALL)
    assert errors(item, structural_validation=False) == ["INVALID worker.disruptionMode"]


def test_an_unset_policy_escapes_the_semantic_layer():
    assert errors(leaf(disruption_mode=ALL), allowed_policies=()) == []


def test_errors_come_parents_first_and_structure_first():
    root = composite("root", leaf(scheduling_policy=gang(0)), scheduling_policy=gang_of_groups(0))
    assert errors(root, allowed_policies=["basic"]) == [
        "INVALID root.schedulingPolicy.gang.minGroupCount",
        "FORBIDDEN root.schedulingPolicy",
        "INVALID worker.schedulingPolicy.gang.minCount",
        "FORBIDDEN worker.schedulingPolicy",
    ]


@pytest.mark.parametrize(
    ("item_path", "block_path", "field"),
    [
        ("spec.tasks[3]", "place.how", "spec.tasks[3].place.how.gang.minCount"),
        ("spec", "", "spec.gang.minCount"),
        ("", "policy", "policy.gang.minCount"),
    ],
)
def test_errors_point_at_the_users_own_field(item_path, block_path, field):
    written = wb.Input(scheduling_policy=gang(0), paths=wb.BlockPaths(scheduling_policy=block_path))
    assert errors(wb.Item(name="worker", path=item_path, input=written)) == [f"INVALID {field}"]


def test_names_must_suit_the_api():
    assert errors(leaf("Worker")) == ["INVALID Worker"]
    assert errors(leaf(defaults=wb.Config(priority_class_name="High"))) == ["INVALID worker"]


@pytest.mark.parametrize(("leaves", "composites", "count"), [(8, 8, 0), (9, 8, 1), (9, 9, 2)])
def test_each_list_of_templates_holds_eight(leaves, composites, count):
    children = [leaf(f"l{i}") for i in range(leaves)]
    children += [composite(f"c{i}", leaf(f"c{i}-l")) for i in range(composites)]
    assert errors(composite("root", *children)) == ["TOO_MANY root"] * count


@pytest.mark.parametrize(("depth", "expected"), [(4, []), (5, ["INVALID l5"]), (7, ["INVALID l5"])])
def test_groups_nest_four_deep(depth, expected):
    item = leaf(f"l{depth}")
    for level in reversed(range(1, depth)):
        item = composite(f"l{level}", item)
    assert errors(item) == expected


def test_a_gang_cannot_need_more_groups_than_it_has():
    def root(size):
        return composite("root", leaf("a"), leaf("b"), scheduling_policy=gang_of_groups(size))

    assert errors(root(2)) == []
    assert errors(root(3)) == ["INVALID root.schedulingPolicy.gang.minGroupCount"]


@pytest.mark.parametrize(
    "root",
    [
        composite("root", leaf("")),
        composite("root", None),
        composite("root", leaf("a", scheduling_policy=gang(0)), leaf("a")),
        composite("root", composite("middle", leaf("root"))),
        composite("root", disruption_mode=ALL),
        replace(leaf("root", disruption_mode=ALL), children=[leaf()]),
    ],
)
def test_a_malformed_tree_is_reported_alone_and_cannot_be_built(root):
    assert errors(root) == ["INTERNAL root"]
    with pytest.raises(wb.BuildError):
        builder(root).workload()


def test_a_missing_root_is_invalid():
    assert errors(None) == ["INVALID"]
    with pytest.raises(wb.BuildError, match="no root"):
        builder(None).workload()
