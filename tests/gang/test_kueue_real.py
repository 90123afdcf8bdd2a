"""Against a real Kueue, run from the built checkout that GPUJOB_KUEUE names.

Or on the cluster whose kubeconfig GPUJOB_KUEUE_KUBECONFIG names. There the tests need an
administrator's rights, and no gpujob controller but their own. Pods name a scheduler that does not
exist, so they use no node and the tests can script their status.
"""

import asyncio
import os
from pathlib import Path

import pytest

from gpujob.kube import PODS
from tests.gang.real_kueue import (
    FLAVORS,
    LOCAL_QUEUES,
    TOPOLOGIES,
    cluster_with_kueue,
    create_queue,
)
from tests.gang.stand_ins import KUEUE, add_node, condition, gone, only
from tests.support.cluster import Cluster
from tests.support.specs import BASIC, on, short, task
from tests.support.stage import GPUJOBS, eventually, install_crd, open_stage

KUBECONFIG = os.environ.get("GPUJOB_KUEUE_KUBECONFIG")
CHECKOUT = os.environ.get("GPUJOB_KUEUE")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not (CHECKOUT or KUBECONFIG), reason="set GPUJOB_KUEUE to a built checkout of Kueue"
    ),
]
own_cluster_only = pytest.mark.skipif(not CHECKOUT, reason="needs Kueue's settings, or fake nodes")

QUEUED = {"kueue.x-k8s.io/queue-name": "q"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if CHECKOUT:
        with cluster_with_kueue(Path(CHECKOUT), tmp_path_factory.mktemp("kueue")) as cluster:
            yield cluster
    else:
        install_crd(Cluster(Path(KUBECONFIG)))
        yield Cluster(Path(KUBECONFIG))


@pytest.fixture
async def stage(cluster, tmp_path):
    name = cluster.create_namespace()
    async with open_stage(cluster, name, tmp_path) as stage:
        shared = await create_queue(stage)
        await stage.start_controller(gang="none")
        yield stage
        for job in await stage.all(GPUJOBS):
            await stage.delete(GPUJOBS, job)
        await gone(stage, PODS)
        await gone(stage, KUEUE)
        for resource in shared:
            await stage.delete(resource, name)
    cluster.kubectl("delete", "namespace", name, "--wait=false")


async def submit(stage, spec, name="job", *, urgent=False, labels=None, **metadata):
    labels = dict(QUEUED if labels is None else labels)
    if urgent:
        labels["kueue.x-k8s.io/priority-class"] = stage.namespace
    await stage.submit(spec | {"schedulerName": "nobody"}, name, labels=labels, **metadata)


async def admitted(stage, count, job="job", attempt=0):
    """Wait until so many of the job's pods are past Kueue's gate, and return their names."""
    wanted = {"gpucloud.dev/job": job, "gpucloud.dev/attempt": str(attempt)}.items()

    async def ungated():
        names = [
            name
            for name, pod in (await stage.all(PODS)).items()
            if wanted <= pod["metadata"]["labels"].items()
            and "deletionTimestamp" not in pod["metadata"]
            and pod["status"]["phase"] != "Failed"
            and not pod["spec"].get("schedulingGates")
        ]
        return len(names) == count and [names]

    return (await eventually(ungated))[0]


async def run(stage, spec, count, **metadata):
    await submit(stage, spec, **metadata)
    pods = await admitted(stage, count)
    await stage.run_pods(*pods)
    await stage.status(phase="Running")
    return pods


@pytest.mark.parametrize("ending", ["succeed", "fail", "terminate", "suspend", "delete"])
async def test_a_job_waits_for_the_quota_that_another_gives_back(stage, ending):
    pods = await run(stage, short(3, 1), 3)
    await submit(stage, short(3, 1), "next")
    status = await stage.message("insufficient unused quota", "next")
    assert condition(status, "SchedulingHonored") is None

    await stage.exit(pods[0], 0)
    if ending != "delete":
        await stage.bind(pods[2], "a-node")  # So that it is stopped and kept, and not deleted.
    if ending == "succeed":
        for pod in pods[1:]:
            await stage.exit(pod, 0)
    elif ending == "fail":
        await stage.exit(pods[1], 1)
    elif ending == "terminate":
        await stage.edit(request={"id": "1", "action": "TerminateJob"})
    elif ending == "suspend":
        await stage.edit(suspend=True)
    else:
        await stage.delete(GPUJOBS, "job")
    if ending in ("fail", "terminate", "suspend"):
        await stage.obey(pods[2])
    assert await admitted(stage, 3, "next")

    # All of the quota is back, and not only that of the pod that succeeded.
    await submit(stage, short(1, 1), "last")
    assert await admitted(stage, 1, "last")
    if ending == "fail":
        assert (await stage.get(PODS, pods[1]))["status"]["phase"] == "Failed"


async def test_a_preempted_job_queues_again_and_spends_no_retry(stage):
    await run(stage, short(3, 1), 3)
    await submit(stage, short(2, 2), "urgent", urgent=True)
    urgent = await admitted(stage, 2, "urgent")
    status = await stage.message("Waiting for Kueue")
    assert (status["attempt"], status["retryCount"], status["disruptionCount"]) == (1, 0, 1)
    assert [failure["reason"] for failure in status["failures"]] == ["Preempted"]
    for pod in urgent:
        await stage.exit(pod, 0)
    assert await admitted(stage, 3, attempt=1)


@pytest.mark.parametrize(
    ("action", "attempt"), [("RestartPod", 0), ("RestartTask", 0), ("RestartJob", 1)]
)
async def test_a_restart_is_admitted(stage, action, attempt):
    pods = await run(stage, short(4, 1, policies=[on("PodFailed", action)]), 4)
    await stage.exit(pods[0], 1)
    await stage.status(retryCount=1)
    await stage.run_pods(*await admitted(stage, 4, attempt=attempt))
    await stage.status(phase="Running", retryCount=1, disruptionCount=0)


async def test_a_replacement_that_avoids_a_node_is_admitted(stage):
    await submit(stage, short(4, 1, policies=[on("PodEvicted", "RestartPod")]))
    first = (await admitted(stage, 4))[0]
    await stage.bind(first, "broken")
    await stage.set_pod_status(first, phase="Failed", reason="UnexpectedAdmissionError")
    await admitted(stage, 4)
    assert "broken" in str((await stage.get(PODS, first))["spec"]["affinity"])


async def test_a_scaled_gang_is_admitted_anew(stage):
    await run(stage, short(2, 1), 2)
    await stage.edit(replicas=4)
    assert await admitted(stage, 4, attempt=1)
    await stage.status(attempt=1, retryCount=0, disruptionCount=0)


async def test_a_task_that_waits_for_another_is_admitted_after_it(stage):
    tasks = [task("worker", 2, gpus=1), task("master", gpus=1, dependsOn={"name": ["worker"]})]
    await submit(stage, {"tasks": tasks})
    await stage.run_pods(*await admitted(stage, 2))
    assert "job-master-0" in await admitted(stage, 3)


async def test_a_basic_job_is_admitted_pod_by_pod(stage):
    await submit(stage, short(3, 2, scheduling=BASIC))
    await stage.message("insufficient unused quota")
    await stage.exit((await admitted(stage, 2))[0], 0)
    assert await admitted(stage, 3)


async def stop_as_a_kubelet(stage, name, code):
    async def told_to():
        return "deletionTimestamp" in (await stage.get(PODS, name))["metadata"]

    await eventually(told_to)
    await stage.exit(name, code)
    await stage.delete(PODS, name, grace_seconds=0)


@pytest.mark.parametrize("code", [None, 143, 0], ids=["unplaced", "killed", "exits 0"])
async def test_a_preempted_gang_keeps_its_place_unless_it_seems_done(stage, code):
    pods = await run(stage, short(3, 1), 3)
    workload = (await only(stage, KUEUE))["metadata"]
    for pod in pods if code is not None else ():
        await stage.bind(pod, "a-node")
    await asyncio.sleep(1)  # The queue goes by timestamps, which are in seconds.
    await submit(stage, short(3, 1), "later")
    await stage.message("insufficient unused quota", "later")

    await submit(stage, short(2, 2), "urgent", urgent=True)
    for pod in pods if code is not None else ():
        await stop_as_a_kubelet(stage, pod, code)
    urgent = await admitted(stage, 2, "urgent")
    await stage.status(attempt=1, where=lambda s: s["tasks"][0].get("createdIndexes") == "0-2")
    for pod in urgent:
        await stage.exit(pod, 0)
    if code == 0:
        for pod in await admitted(stage, 3, "later"):
            await stage.exit(pod, 0)
    assert await admitted(stage, 3, attempt=1)
    if code != 0:
        assert (await stage.get(KUEUE, workload["name"]))["metadata"]["uid"] == workload["uid"]
    await stage.status(attempt=1, retryCount=0, disruptionCount=1)


@pytest.mark.parametrize("by", ["a default queue", "its template"])
async def test_a_gang_that_kueue_takes_without_the_jobs_label_is_admitted_whole(stage, by):
    tasks = [task("worker", 3, gpus=1)]
    if by == "its template":
        tasks[0]["template"]["metadata"] = {"labels": QUEUED}
    else:
        queue = {"metadata": {"name": "default"}, "spec": {"clusterQueue": stage.namespace}}
        await stage.create(LOCAL_QUEUES, queue)
        await eventually(lambda: has_status(stage, LOCAL_QUEUES, "default"))
    pods = await run(stage, {"tasks": tasks}, 3, labels={})
    await submit(stage, {"tasks": tasks}, "next", labels={})
    await stage.message("insufficient unused quota", "next")
    assert await admitted(stage, 0, "next") == []
    for pod in pods:
        await stage.exit(pod, 0)
    assert await admitted(stage, 3, "next")


async def has_status(stage, resource, name):
    return (await stage.get(resource, name)).get("status")


async def test_a_gang_in_a_namespace_with_no_default_queue_is_left_alone(stage):
    await run(stage, short(5, 1), 5, labels={})
    assert not await stage.all(KUEUE)


@pytest.mark.parametrize("by", ["its time limit", "an administrator"])
async def test_a_deactivated_job_does_not_start_again(stage, by):
    limit = {"kueue.x-k8s.io/max-exec-time-seconds": "3"} if by == "its time limit" else {}
    await submit(stage, short(2, 1), labels=QUEUED | limit)
    await admitted(stage, 2)
    if not limit:
        name = (await only(stage, KUEUE))["metadata"]["name"]
        await stage.patch(KUEUE, name, {"spec": {"active": False}})
    status = await stage.status(phase="Aborted", attempt=0)
    assert status["cause"]["reason"] == "Deactivated"
    await gone(stage, PODS)


@own_cluster_only
async def test_an_eviction_for_a_member_that_finished_early_names_the_gate(stage):
    pods = await run(stage, short(2, 1), 2)
    for pod in pods:
        await stage.set_pod_status(pod, conditions=[{"type": "Ready", "status": "True"}])

    def is_ready(workload):
        return (condition(workload["status"], "PodsReady") or {}).get("status") == "True"

    await only(stage, KUEUE, is_ready)
    await stage.exit(pods[0], 0)
    await stage.set_pod_status(pods[0], conditions=[{"type": "Ready", "status": "False"}])
    status = await stage.status(disruptionCount=1)
    assert "PodIntegrationCountSucceededPodsAsReady" in status["failures"][0]["message"]


RACK, HOST = "example.com/rack", "kubernetes.io/hostname"


async def add_racks(stage, *nodes):
    """Nodes of one GPU, each in the rack that its first letter names, for the stage's queue."""
    name = stage.namespace
    for node in nodes:
        await add_node(stage, node, 1, {"pool": name, RACK: node[0], HOST: node})
    levels = [{"nodeLabel": RACK}, {"nodeLabel": HOST}]
    await stage.create(TOPOLOGIES, {"metadata": {"name": name}, "spec": {"levels": levels}})
    await stage.patch(FLAVORS, name, {"spec": {"topologyName": name, "nodeLabels": {"pool": name}}})


async def hosts(stage):
    return [pod["spec"]["nodeSelector"][HOST] for pod in (await stage.all(PODS)).values()]


@own_cluster_only
@pytest.mark.parametrize(("rack", "asks"), [("c", True), ("d", False)], ids=["asked", "implied"])
async def test_a_gang_that_is_placed_by_topology_leaves_a_faulty_node(stage, rack, asks):
    await add_racks(stage, *(f"{rack}{number}" for number in range(3)))
    annotations = {"kueue.x-k8s.io/podset-required-topology": RACK} if asks else {}
    spec = short(2, 1, policies=[on("PodEvicted", "RestartPod")])
    await submit(stage, spec, annotations=annotations)
    first, broken = (await admitted(stage, 2))[0], (await hosts(stage))[0]
    await stage.bind(first, broken)
    await stage.set_pod_status(first, phase="Failed", reason="UnexpectedAdmissionError")
    await admitted(stage, 2, attempt=1)
    assert broken not in await hosts(stage)
    await stage.status(retryCount=0, disruptionCount=1, excludedNodes=[broken])


@own_cluster_only
async def test_topology_and_provisioning_annotations_reach_kueue(stage):
    await add_racks(stage, "a0", "b0", "b1", "b2")
    provisioning = {"provreq.kueue.x-k8s.io/maxRunDurationSeconds": "600"}
    annotations = {"kueue.x-k8s.io/podset-required-topology": RACK, **provisioning}
    await run(stage, short(3, 1), 3, annotations=annotations)
    workload = await only(stage, KUEUE)
    assert provisioning.items() <= workload["metadata"]["annotations"].items()
    assert workload["spec"]["podSets"][0]["topologyRequest"]["required"] == RACK
    assert await hosts(stage) == ["b0", "b1", "b2"]
