import pytest

from gpujob.api.validation.crd import crd
from gpujob.gang import Kind
from gpujob.install import Values, objects
from gpujob.sdk.insight.doctor import checks
from tests.sdk.insight.scenes import NOW, ago, job, node, nodes
from tests.support.specs import short

VOLCANO = Kind("scheduling.volcano.sh/v1beta1", "PodGroup")


def test_an_old_crd_is_told_by_the_fields_that_it_lacks():
    old = crd()
    assert checks.check_crd(served=True, definition=old).health == "ok"
    schema = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["stallTimeout"]
    check = checks.check_crd(served=True, definition=old)
    assert check.health == "warning"
    assert "spec.stallTimeout" in check.summary


def deployment(ready):
    [found] = [item for item in objects(Values(), "ops") if item["kind"] == "Deployment"]
    return found | {"status": {"readyReplicas": ready}}


def lease(**age):
    return {"spec": {"holderIdentity": "pod-a", "renewTime": ago(**age).isoformat()}}


@pytest.mark.parametrize(
    ("seen", "health", "words"),
    [
        ({}, "warning", "No sign of one"),
        ({"jobs": [job(short())]}, "ok", "acted 10m ago"),
        ({"leases": [lease(seconds=2)]}, "ok", "pod-a leads"),
        ({"leases": [lease(hours=1)], "deployments": [deployment(0)]}, "failed", "no ready pod"),
        ({"deployments": [deployment(2)]}, "ok", "2 ready pods"),
        ({"leases": [lease(seconds=2)], "unanswered": ["train"]}, "failed", "answered train"),
    ],
)
def test_the_controller_is_judged_by_its_lease_its_pods_and_its_answers(seen, health, words):
    nothing = {"unanswered": [], "jobs": [], "deployments": [], "leases": []}
    check = checks.check_controller(**nothing | seen, now=NOW)
    assert check.health == health
    assert words in check.summary


@pytest.mark.parametrize(
    ("cluster", "health", "summary"),
    [
        ([*nodes(2), node("small", 4)], "ok", "20 GPUs: 2 nodes of 8 and 1 node of 4."),
        ([node("a"), node("b", ready=False)], "warning", "8 GPUs: 1 node of 8. b is not ready."),
        (nodes(1, 0), "warning", "No node offers nvidia.com/gpu, or GPUs of another kind."),
    ],
)
def test_gpus_are_summed_by_node_and_none_or_an_unready_node_is_a_warning(cluster, health, summary):
    check = checks.check_gpus(cluster)
    assert (check.health, check.summary) == (health, summary)


def reporting(kind, status, message="", reason=""):
    return job(
        short(2),
        conditions=[{"type": kind, "status": status, "reason": reason, "message": message}],
    )


@pytest.mark.parametrize(
    ("served", "jobs", "health", "words"),
    [
        ([], [], "warning", "No gang scheduler"),
        ([VOLCANO], [], "ok", "offers Volcano"),
        ([], [reporting("AtomicPlacement", "True", "YuniKorn places")], "ok", "YuniKorn"),
        ([VOLCANO], [reporting("AtomicPlacement", "False")], "warning", "did not use Volcano"),
        (
            [VOLCANO],
            [reporting("AtomicPlacement", "False", "It left", "PartlyPlaced")],
            "warning",
            "It left",
        ),
        ([VOLCANO], [reporting("SchedulingHonored", "False")], "warning", "fields of train"),
    ],
)
def test_gangs_are_ok_only_with_a_gang_scheduler_that_honours_the_jobs(served, jobs, health, words):
    check = checks.check_gangs(served, jobs)
    assert check.health == health
    assert words in check.summary
