"""Against Volcano's real scheduler, queue controller and vcctl, with real processes."""

import asyncio
import subprocess

import pytest

from gpujob.kube import PODS, Resource
from tests.gang.real_volcano import BIN, cluster_with_volcano, needs_volcano
from tests.gang.stand_ins import VOLCANO, gone, only
from tests.support.specs import short, task
from tests.support.stage import GPUJOBS, eventually, open_stage

pytestmark = [needs_volcano, pytest.mark.timeout(600)]

JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
QUEUES = Resource(VOLCANO.api_version, "Queue", "queues", namespaced=False)
PRIORITIES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
FOR_EVER = ["sleep", "infinity"]
ON_ONE_NODE = {"nodeSelector": {"kubernetes.io/hostname": "local-0"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_with_volcano(tmp_path_factory.mktemp("volcano")) as cluster:
        yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
        yield stage
        for kind in (GPUJOBS, JOBS):
            for job in await stage.all(kind):
                await stage.delete(kind, job)
        await gone(stage, PODS)
        await gone(stage, VOLCANO)


def gang(replicas, command=FOR_EVER, **fields):
    return short(replicas, 1, command=command, schedulerName="volcano", **fields)


async def nodes_of(stage, job):
    pods = (await stage.all(PODS)).values()
    mine = (pod for pod in pods if pod["metadata"]["labels"]["gpucloud.dev/job"] == job)
    return [pod["spec"].get("nodeName") for pod in mine]


async def vcctl(cluster, *arguments):
    command = [BIN / "vcctl", *arguments, f"--kubeconfig={cluster.kubeconfig}"]
    return await asyncio.to_thread(subprocess.check_output, command, text=True)


async def test_a_gang_with_room_for_one_pod_places_none_and_then_starts_whole(stage):
    await stage.submit(gang(1, **ON_ONE_NODE), "first")
    await stage.status("first", phase="Running", scheduler="volcano")
    await stage.submit(gang(2, ["true"], **ON_ONE_NODE))
    await stage.pods(3)
    await stage.message("1 Unschedulable")
    assert await nodes_of(stage, "job") == [None, None]

    await stage.delete(GPUJOBS, "first")
    await stage.status(phase="Succeeded", attempt=0)
    assert await nodes_of(stage, "job") == ["local-0", "local-0"]
    await gone(stage, VOLCANO)


async def test_a_job_past_its_queues_limit_has_no_pods_until_another_ends(stage):
    name = stage.namespace
    limit = {"weight": 1, "capability": {"nvidia.com/gpu": 2}}
    await stage.create(QUEUES, {"metadata": {"name": name}, "spec": limit})
    await stage.submit(gang(2, queue=name), "first")
    await stage.status("first", phase="Running")
    await stage.submit(gang(2, queue=name))

    async def counted():
        status = (await stage.get(QUEUES, name))["status"]
        return (status.get("running"), status.get("pending")) == (1, 1)

    await eventually(counted)
    status = await stage.status(where=lambda status: status.get("waiting", {}).get("detail"))
    assert (status["waiting"]["reason"], status["waiting"]["queue"]) == ("Queued", name)
    assert await nodes_of(stage, "job") == []

    # The nodes have room, so only the queue held it back.
    await stage.submit(gang(2, ["true"]), "elsewhere")
    await stage.status("elsewhere", phase="Succeeded")
    assert await nodes_of(stage, "job") == []
    await stage.edit("first", suspend=True)
    await stage.status(phase="Running")


async def test_a_preempted_gang_starts_again_and_spends_no_retry(stage):
    """On one node of two: Volcano preempts only for a group that the cluster's total admits."""
    await stage.create(PRIORITIES, {"metadata": {"name": stage.namespace}, "value": 100})
    preemptable = {"volcano.sh/preemptable": "true"}
    await stage.submit(gang(2, maxRetry=0, podAnnotations=preemptable, **ON_ONE_NODE))
    await stage.status(phase="Running")
    await stage.submit(gang(2, priorityClassName=stage.namespace, **ON_ONE_NODE), "urgent")
    await stage.status("urgent", phase="Running")
    await stage.status(phase="Pending", attempt=1)

    await stage.delete(GPUJOBS, "urgent")
    await stage.status(phase="Running", attempt=1, retryCount=0, disruptionCount=1)


async def test_vcctl_lists_suspends_resumes_and_deletes(cluster, stage):
    worker = task("worker", 2, gpus=1)
    worker["template"]["spec"]["containers"][0]["command"] = FOR_EVER
    await stage.create(JOBS, {"metadata": {"name": "job"}, "spec": {"tasks": [worker]}})

    async def job(verb, *flags):
        return await vcctl(cluster, "job", verb, f"--namespace={stage.namespace}", *flags)

    async def listed(phase, running):
        async def stored():
            status = (await stage.get(JOBS, "job")).get("status")
            return status and (status["state"]["phase"], status.get("running", 0)) == wanted

        wanted = phase, running
        await eventually(stored)
        row = dict(zip(*map(str.split, (await job("list")).splitlines()), strict=True))
        columns = ("Name", "Phase", "Min", "Running", "RetryCount")
        assert [row[name] for name in columns] == ["job", phase, "2", str(running), "0"]

    await listed("Running", 2)
    assert (await only(stage, VOLCANO))["spec"]["minMember"] == 2
    assert {pod["spec"]["schedulerName"] for pod in (await stage.pods(2, 0)).values()} == {
        "volcano"
    }

    await job("suspend", "--name=job")
    await listed("Aborted", 0)
    await gone(stage, PODS)
    await gone(stage, VOLCANO)

    await job("resume", "--name=job")
    await listed("Running", 2)
    await stage.pods(2, attempt=1)

    await job("delete", "--name=job")
    await gone(stage, PODS)
    assert "No resources found" in await job("list")
