from collections import Counter
from decimal import Decimal
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.api.job import Job
from gpujob.api.names import GPU
from gpujob.api.quorum import Quorum
from gpujob.capacity import (
    Barrier,
    Busy,
    Census,
    Demand,
    Fits,
    Never,
    Quota,
    Taint,
    Unknown,
    fit,
    fit_gpus,
    fit_quota,
    stages,
)
from tests.capacity.cases import clusters, specs
from tests.sdk.insight.scenes import NOW, job, node, nodes
from tests.support.specs import short, task

GANG_OF_2 = {"schedulingPolicy": {"gang": {"minCount": 2}}}


def demand(spec):
    made = Job(job(spec if isinstance(spec, dict) else {"tasks": spec}))
    return Demand.of(made, Quorum.of(made))


def after(*names, condition="Succeeded", **fields):
    return {"name": list(names), "condition": condition, **fields}


@pytest.mark.parametrize(
    ("tasks", "verdict"),
    [
        ([task("a", 8, gpus=1, scheduling=GANG_OF_2)], Fits()),
        ([task("a", 1, gpus=1), task("b", 2, gpus=2)], Never(GPU)),
        ([task("a", 2, gpus=4), task("b", 2, dependsOn=after("a"))], Never(GPU)),
        ([task("a", 4, gpus=4, minAvailable=2), task("b", 4, minAvailable=1)], Never(GPU)),
        ([task("a", 1, gpus=5), task("b")], Never(GPU, Barrier.POD_SIZE, "a")),
    ],
)
def test_the_gang_is_what_must_fit(tasks, verdict):
    assert fit(demand(tasks), nodes(1, 4)) == fit_gpus(demand(tasks), 1, 4) == verdict


def test_where_any_pods_will_do_the_cheapest_count():
    tasks = [task("a", 2, gpus=4), task("b", 2, gpus=1)]
    assert fit(demand({"tasks": tasks, "minAvailable": 2}), nodes(1, 2)) == Fits()
    assert fit(demand({"tasks": tasks, "minAvailable": 3}), nodes(1, 5)) == Never(GPU)


def test_pods_of_different_tasks_compete_for_whole_nodes():
    assert fit(demand([task("a", 1, gpus=5), task("b", 2, gpus=5)]), nodes(2)) == Never(GPU)


def test_affinity_compares_numbers():
    terms = [{"matchExpressions": [{"key": "mem", "operator": "Gt", "values": ["40"]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    wanted = demand([task("a", 2, gpus=8, pod={"affinity": {"nodeAffinity": required}})])
    assert fit(wanted, [node(mem, labels={"mem": mem}) for mem in ("80", "16")]) == Never(GPU)
    assert fit(wanted, nodes(2)) == Never(GPU, Barrier.SELECTOR, "a")


def tainted(key):
    return {"taints": (Taint(key, "NoSchedule", "x"),)}


@pytest.mark.parametrize(
    ("pod", "second_node", "verdict"),
    [
        ({}, tainted("gpu-team"), Never(GPU)),
        ({"tolerations": [{"key": "gpu-team", "value": "x"}]}, tainted("gpu-team"), Fits()),
        ({"runtimeClassName": "nvidia"}, tainted("gpu-team"), Fits()),
        ({}, tainted(GPU), Fits()),
        ({}, tainted("amd.com/gpu"), Never(GPU)),
        ({}, tainted("node.kubernetes.io/disk-pressure"), Busy(GPU, Barrier.OUT_OF_SERVICE)),
        ({}, {"cordoned": True}, Busy(GPU, Barrier.OUT_OF_SERVICE)),
        ({}, {"ready": False}, Busy(GPU, Barrier.OUT_OF_SERVICE)),
    ],
)
def test_only_what_lasts_rules_a_node_out_for_ever(pod, second_node, verdict):
    wanted = demand([task("a", 2, gpus=8, pod=pod)])
    assert fit(wanted, [node("first"), node("second", **second_node)]) == verdict


def test_nodes_that_are_hidden_are_not_nodes_that_are_missing():
    wanted = demand(short(2, 8))
    assert (fit(wanted, None), Census(None, NOW).never(wanted)) == (Unknown(), None)
    assert fit(wanted, []) == Census([], NOW).never(wanted) == Never(GPU, Barrier.NO_NODES)


def test_a_gang_could_use_only_nodes_that_take_its_pods_or_are_not_known():
    census = Census([node("large"), node("small", 2)], NOW)
    usable = [
        census.could_use(demand(short(2, 8)), frozenset([n])) for n in ("large", "small", "x")
    ]
    assert usable == [True, False, True]


@pytest.mark.parametrize(
    ("rules", "together"),
    [
        ({"b": after("a"), "c": after("b")}, ["a", "b", "c"]),
        ({"b": after("a"), "c": after("b", condition="Ready")}, ["a", "bc"]),
        ({"c": after("b")}, ["ab", "ac"]),
        ({"c": after("a", "b")}, ["ab", "c"]),
        ({"c": after("a", "b", iteration="any")}, ["abc"]),
    ],
)
def test_stages_in_sequence_do_not_add_up(rules, together):
    made = Job(job({"tasks": [task(name, gpus=1, dependsOn=rules.get(name)) for name in "abc"]}))
    assert ["".join(stage.pods) for stage in stages(made)] == together


@pytest.mark.parametrize(
    ("hard", "used", "verdict"), [(2, 0, Never), (4, 0, Fits), (4, 1, Busy), (4, 9, Busy)]
)
def test_a_quota_must_hold_the_gang(hard, used, verdict):
    key = f"requests.{GPU}"
    quota = Quota({key: Decimal(hard)}, {key: Decimal(used)})
    assert type(fit_quota(demand(short(8, 1, minAvailable=4)), quota)) is verdict


def some_packing_holds(wanted, cluster, used):
    pods = [(name, wanted.shapes[name]) for name, n in wanted.pods.items() for _ in range(n)]
    for homes in product([None, *cluster], repeat=len(pods)):
        placed = [(*pod, home) for pod, home in zip(pods, homes, strict=True) if home]
        if wanted.quorum.is_met(Counter(name for name, _, _ in placed)) and all(
            holds(n, [shape for _, shape, home in placed if home is n], used.get(n.name, {}))
            for n in cluster
        ):
            return True
    return False


def holds(home, shapes, taken):
    return all(
        shape.spec.get("nodeSelector", {}).items() <= home.labels.items()
        and {t.key for t in home.taints} <= {t["key"] for t in shape.spec["tolerations"]}
        and all(
            taken.get(name, 0) + sum(s.requests.get(name, 0) for s in shapes)
            <= home.allocatable[name]
            for name in shape.requests
        )
        for shape in shapes
    )


@settings(deadline=None, derandomize=True)
@given(specs(), clusters(), st.lists(st.integers(0, 4), min_size=3, max_size=3))
def test_every_verdict_is_borne_out_by_trying_all_packings(spec, cluster, taken):
    wanted = demand(spec)
    used = {n.name: {GPU: Decimal(gpus)} for n, gpus in zip(cluster, taken, strict=False)}
    verdict = fit(wanted, cluster, used)
    if isinstance(verdict, Unknown):
        assert len(wanted.shapes) > 1
    else:
        now = some_packing_holds(wanted, [n for n in cluster if not n.trouble], used)
        assert now == (verdict == Fits())
    if isinstance(verdict, Never) or len(wanted.shapes) == 1:
        assert some_packing_holds(wanted, cluster, {}) != isinstance(verdict, Never)
