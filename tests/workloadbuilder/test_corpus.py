"""Compare our objects and errors with those recorded from Kubernetes' Go library.

The Go library's errors must all be there, in order. Any further error must be one that a rule
in `gaps` predicts from the case's data, and every predicted error must be there.
"""

import json
from collections import Counter
from dataclasses import replace

import msgspec
import pytest

from gpujob import workloadbuilder as wb
from tests.support.corpus import corpus_params
from tests.workloadbuilder import gaps
from tests.workloadbuilder.support import assert_valid, gang

FIELDS = {
    "schedulingPolicy": ("scheduling_policy", wb.SchedulingPolicy),
    "schedulingConstraints": ("scheduling_constraints", wb.SchedulingConstraints),
    "disruptionMode": ("disruption_mode", wb.DisruptionMode),
    "resourceClaims": ("resource_claims", tuple[wb.ResourceClaim, ...]),
    "priorityClassName": ("priority_class_name", str),
}
COMPOSITE_FIELDS = FIELDS | {
    "schedulingPolicy": ("scheduling_policy", wb.CompositeSchedulingPolicy)
}
CALLBACKS = {
    "defaultMinCount": wb.default_min_count,
    "forceGang": lambda size: lambda config: replace(config, scheduling_policy=gang(size)),
    "setPriorityClassName": lambda name: lambda config: replace(config, priority_class_name=name),
}


def load(path):
    cases = map(json.loads, path.read_text().splitlines())
    return [(case["id"], case) for case in cases]


def decode(blocks, fields=FIELDS):
    return {fields[key][0]: msgspec.convert(value, fields[key][1]) for key, value in blocks.items()}


def to_item(raw):
    if raw is None:
        return None
    relative = raw.get("blockPaths", {})
    paths = wb.BlockPaths(**{FIELDS[key][0]: gaps.dotted(path) for key, path in relative.items()})
    if "compositeInput" in raw:
        assert "input" not in raw
        written = wb.CompositeInput(**decode(raw["compositeInput"], COMPOSITE_FIELDS), paths=paths)
    else:
        written = wb.Input(**decode(raw.get("input", {})), paths=paths)
    return wb.Item(
        name=raw["name"],
        path=gaps.dotted(raw.get("path", ())),
        defaults=wb.Config(**decode(raw.get("defaults", {}))),
        input=written,
        callbacks=[CALLBACKS[call["name"]](call["value"]) for call in raw.get("callbacks", ())],
        children=[to_item(child) for child in raw.get("children", ())],
    )


def to_builder(case):
    options = case["options"]
    if "existingWorkload" in case:
        return wb.Builder.from_existing(case["existingWorkload"], owner=options.get("owner"))
    return wb.Builder(
        to_item(case["root"]),
        name=options["name"],
        namespace=options["namespace"],
        owner=options.get("owner"),
        allowed_policies=options["allowedPolicies"],
        allowed_disruption_modes=options["allowedDisruptionModes"],
        structural_validation=options["declarativeValidation"],
    )


def typed(kind, recorded):
    version = "v1alpha3" if kind == "CompositePodGroup" else "v1beta1"
    return {"apiVersion": f"scheduling.k8s.io/{version}", "kind": kind, **recorded}


def check_errors(case, builder):
    ours = [
        (e.type.value, e.field or "<nil>") for e in builder.validate(to_item(case.get("oldRoot")))
    ]
    theirs = [(error["type"], error["field"]) for error in case["expect"]["errors"]]
    predicted = [error for _, error in gaps.extra_errors(case)]

    remaining = iter(ours)
    assert all(error in remaining for error in theirs), f"{theirs} is not within {ours}"
    assert Counter(ours) == Counter(theirs + predicted)


def check_groups(case, builder):
    expect = case["expect"]
    workload = case.get("existingWorkload") or expect["workload"]
    parents = gaps.parents(workload["spec"]) if workload else {}
    # Where the Go library refuses a nested leaf, we make what it makes of that leaf at the top.
    leaves = expect["podGroups"] | expect["nestedPodGroups"]
    assert {*leaves, *expect["compositePodGroups"]} == set(parents)
    for kind, make, recorded in (
        ("PodGroup", builder.pod_group, leaves),
        ("CompositePodGroup", builder.composite_pod_group, expect["compositePodGroups"]),
    ):
        for template, theirs in recorded.items():
            parent = parents[template] and f"cpg-{parents[template]}"
            link = {"parentCompositePodGroupName": parent} if parent else {}
            ours = make(template, name=theirs["metadata"]["name"], parent=parent)
            assert ours == typed(kind, theirs | {"spec": theirs["spec"] | link})
            assert_valid(ours)


@pytest.mark.parametrize("case", list(corpus_params("builder/cases.jsonl", load)))
def test_workloadbuilder_agrees_with_the_go_library(case):
    builder = to_builder(case)
    check_errors(case, builder)
    if case["expect"]["buildFails"]:
        with pytest.raises(wb.BuildError):
            builder.workload()
    else:
        assert builder.workload() == typed("Workload", case["expect"]["workload"])
        assert_valid(builder.workload())
    check_groups(case, builder)
