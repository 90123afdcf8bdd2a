"""The size of a cluster that is made for jobs, and the jobs that it gives up on."""

import msgspec
import pytest

from gpujob import GpuJob, LocalCluster, LocalClusterError
from gpujob.local import sizing, stand_ins
from tests.support.specs import BASIC, job_document, short, task


def job(spec, **status):
    document = job_document(spec)
    if status:
        counters = ["attempt", "retryCount", "disruptionCount", "gpus", "observedGeneration"]
        document["status"] = dict.fromkeys(counters, 0) | status
    return msgspec.convert(document, GpuJob)


@pytest.mark.parametrize(
    ("specs", "nodes", "real", "expected"),
    [
        ([short()], 1, 0, 0),
        ([short(3, gpus=2)], 1, 0, 6),
        ([short(3, gpus=2)], 2, 0, 4),
        ([short(3, gpus=2)], 1, 4, 6),
        ([short(gpus=1)], 1, 8, 8),
        ([short(gpus=1)], 2, 8, 4),
        ([short(gpus=8), short(gpus=8)], 1, 8, 8),
        ([short(gpus=8), short(gpus=8)], 1, 0, 16),
        ([{"tasks": [task("a", 2, gpus=1), task("b", gpus=2)]}], 2, 0, 3),
    ],
)
def test_nodes_are_sized_for_the_jobs(specs, nodes, real, expected):
    assert sizing.gpus_per_node([job(spec) for spec in specs], nodes, real) == expected


def test_a_gang_that_cannot_fit_is_refused_but_pods_that_can_take_turns_are_not():
    sizing.check_gangs_fit([job(short(3, gpus=2, scheduling=BASIC))], 2, 3)
    sizing.check_gangs_fit([job(short(3, gpus=2))], 3, 2)
    with pytest.raises(LocalClusterError, match="6 GPUs in 3 pods at once"):
        sizing.check_gangs_fit([job(short(3, gpus=2))], 2, 3)


def test_a_job_that_will_try_again_is_waited_for_whatever_its_message_says():
    waiting = {"reason": "GaveBack"}
    pausing = job(short(2), phase="Pending", waiting=waiting, message="It cannot be placed")
    never = job(short(2), phase="Pending", waiting={"reason": "NeverFits"})
    sizing.check_progress([pausing, never], 600)
    with pytest.raises(LocalClusterError, match="job can never be placed"):
        sizing.check_progress([never], 5)


@pytest.mark.parametrize("reason", ["Unschedulable", "GroupUnschedulable", "NeverFits"])
def test_it_gives_up_only_when_no_job_can_move(reason):
    unplaced = job(short(), phase="Pending", waiting={"reason": reason}, message="nonsense")
    suspended = job(short(), phase="Aborted", reason="Suspended")
    sizing.check_progress([unplaced], 1)
    sizing.check_progress([unplaced, job(short(), phase="Running")], 600)
    with pytest.raises(LocalClusterError, match="job can never be placed"):
        sizing.check_progress([unplaced, suspended], 600)
    with pytest.raises(LocalClusterError, match="job is suspended"):
        sizing.check_progress([suspended], 600)


def after(*names, condition="Succeeded", **more):
    return {"dependsOn": {"name": list(names), "condition": condition, **more}}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([after("a")], 1),
        ([after("a"), after("b")], 1),
        ([after("a", condition="Ready")], 2),
        ([after("a"), after("a")], 3),
        ([after("a"), after("a", "b", iteration="all")], 1),
        ([after("a"), after("a", "b", iteration="any")], 3),
    ],
)
def test_stages_in_sequence_share_the_one_real_gpu(later, expected):
    tasks = [task(name, gpus=1) | rule for name, rule in zip("abc", [{}, *later], strict=False)]
    assert sizing.gpus_per_node([job({"tasks": tasks})], 1, 1) == expected


def test_a_gang_is_as_small_as_its_task_says():
    gang = {"scheduling": {"schedulingPolicy": {"gang": {"minCount": 2}}}}
    spec = {"tasks": [task("a", 8, gpus=1) | gang]}
    LocalCluster.for_jobs([job(spec)], gpus_per_node=4)
    with pytest.raises(LocalClusterError, match="2 GPUs in 2 pods"):
        LocalCluster.for_jobs([job(spec)], gpus_per_node=1)


@pytest.mark.parametrize(
    ("tasks", "needed"),
    [
        ([task("a", gpus=1), task("b", 2, gpus=2)], 5),
        ([task("a", 2, gpus=4), task("b", 2, gpus=0) | after("a")], 8),
    ],
)
def test_each_pod_of_the_gang_counts_with_its_own_size(tasks, needed):
    LocalCluster.for_jobs([job({"tasks": tasks})], gpus_per_node=needed)
    with pytest.raises(LocalClusterError, match=f"needs {needed} GPUs"):
        LocalCluster.for_jobs([job({"tasks": tasks})], gpus_per_node=4)


def test_the_nodes_offer_the_one_kind_of_gpu_that_is_asked_for():
    ours, usual = job(short(gpus=1, gpuResource="example.com/npu")), job(short(gpus=1))
    assert sizing.gpu_resource([ours, job(short())]) == "example.com/npu"
    with pytest.raises(LocalClusterError, match=r"example\.com/npu, nvidia\.com/gpu"):
        LocalCluster.for_jobs([ours, usual])


@pytest.mark.parametrize(
    ("fields", "waits"),
    [
        ({}, False),
        ({"priorityClassName": "urgent"}, False),
        ({"priorityClassName": "system-node-critical"}, True),
        ({"volumes": [{"mountPath": "/data", "volumeClaimName": "data"}]}, True),
    ],
)
def test_a_job_waits_for_the_built_ins_only_if_its_pods_need_them(fields, waits):
    assert stand_ins.need_built_ins([job(short(**fields))]) is waits
