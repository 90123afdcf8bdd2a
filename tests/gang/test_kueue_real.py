"""Against a real Kueue, on the cluster whose kubeconfig GPUJOB_KUEUE_KUBECONFIG names.

The tests need an administrator's rights, and no gpujob controller but their own. Pods name a
scheduler that does not exist, so they use no node and the tests can script their status.
"""

import os
from pathlib import Path

import pytest

from gpujob.kube import PODS, Resource
from tests.gang.stand_ins import KUEUE, condition, gone
from tests.support.cluster import Cluster
from tests.support.specs import BASIC, on, short, task
from tests.support.stage import GPUJOBS, eventually, install_crd, open_stage

KUBECONFIG = os.environ.get("GPUJOB_KUEUE_KUBECONFIG")
pytestmark = pytest.mark.skipif(
    not KUBECONFIG, reason="set GPUJOB_KUEUE_KUBECONFIG to the kubeconfig of a cluster with Kueue"
)

FLAVORS = Resource(KUEUE.api_version, "ResourceFlavor", "resourceflavors", namespaced=False)
QUEUES = Resource(KUEUE.api_version, "ClusterQueue", "clusterqueues", namespaced=False)
PRIORITIES = Resource(KUEUE.api_version, "WorkloadPriorityClass", "workloadpriorityclasses", False)
LOCAL_QUEUES = Resource(KUEUE.api_version, "LocalQueue", "localqueues")


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster(Path(KUBECONFIG))
    install_crd(cluster)
    return cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    """With a queue of 4 GPUs, and a high priority, both named after the namespace."""
    name = cluster.create_namespace()
    quota = {"name": name, "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}
    queue = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": [quota]}],
    }
    shared = {QUEUES: {"spec": queue}, FLAVORS: {}, PRIORITIES: {"value": 100}}
    async with open_stage(cluster, name, tmp_path) as stage:
        for resource, body in shared.items():
            await stage.create(resource, {"metadata": {"name": name}, **body})
        await stage.create(
            LOCAL_QUEUES, {"metadata": {"name": "q"}, "spec": {"clusterQueue": name}}
        )
        await stage.start_controller(gang="none")
        yield stage
        for job in await stage.all(GPUJOBS):
            await stage.delete(GPUJOBS, job)
        await gone(stage, PODS)
        await gone(stage, KUEUE)
        for resource in shared:
            await stage.delete(resource, name)
    cluster.kubectl("delete", "namespace", name, "--wait=false")


async def submit(stage, spec, name="job", *, urgent=False):
    labels = {"kueue.x-k8s.io/queue-name": "q"}
    if urgent:
        labels["kueue.x-k8s.io/priority-class"] = stage.namespace
    await stage.submit(spec | {"schedulerName": "nobody"}, name, labels=labels)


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
        return len(names) == count and names

    return await eventually(ungated)


async def run(stage, spec, count):
    await submit(stage, spec)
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
