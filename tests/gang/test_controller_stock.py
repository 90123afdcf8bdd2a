"""A cluster with no gang scheduler, where the test binds and refuses pods."""

from datetime import timedelta

import pytest

from gpujob.kube import NODES, PODS
from gpujob.lifecycle import Timings
from tests.gang.stand_ins import VOLCANO, condition, install, only, own_cluster, served
from tests.support.specs import short
from tests.support.stage import GPUJOBS, eventually, open_stage
from tests.support.stand_in_crd import stand_in

pytestmark = pytest.mark.slow

QUICK = Timings(gang_grace=timedelta(seconds=0.1), first_backoff=timedelta(seconds=0.1))
NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory.mktemp("stock")) as cluster:
        yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    """With one node of 2 GPUs."""
    cluster.kubectl("delete", "nodes", "--all")
    async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
        await served(stage.client, GPUJOBS)
        await add_node(stage, "node")
        await stage.start_controller(timings=QUICK)
        yield stage


async def add_node(stage, name):
    status = {"capacity": {"nvidia.com/gpu": "2"}}
    await stage.create(NODES, {"metadata": {"name": name}, "status": status})


async def place_partly(stage, job, placed, size):
    for index in range(size):
        name = f"{job}-worker-{index}"
        await eventually(lambda name=name: stage.get(PODS, name))
        if index < placed:
            await stage.bind(name, "node")
        else:
            await stage.set_pod_status(name, conditions=[NO_ROOM])


async def test_a_gang_costs_no_write_or_watch_and_volcano_means_the_default(stage):
    await stage.submit(short(2, schedulerName="volcano"))
    pods = await stage.pods(2)
    assert {pod["spec"]["schedulerName"] for pod in pods.values()} == {"default-scheduler"}
    await stage.quiet()
    others = [r for r in stage.proxy.requests() if r.verb != "list" and r.resource]
    # At first it reads the faulty nodes, and watches for the repair of side objects.
    assert [r.verb for r in others if r.resource == "configmaps"] == ["get", "watch"]
    assert {r.resource for r in others} - {"configmaps"} == {"gpujobs", "gpujobs/status", "pods"}
    status = stage.proxy.requests("update", "gpujobs/status")[0].json["status"]
    assert condition(status, "AtomicPlacement")["status"] == "False"
    assert condition(status, "SchedulerSubstituted")["status"] == "True"


async def test_the_younger_of_two_gangs_yields_whatever_the_controller_forgets(stage):
    await stage.submit(short(2, 1), "a")
    await stage.submit(short(2, 1), "b")
    await place_partly(stage, "a", 1, 2)
    await stage.restart_controller(timings=QUICK)
    await place_partly(stage, "b", 1, 2)
    await stage.message("Gave its pods back", "b")
    await stage.restart_controller(timings=QUICK)
    await stage.delete(PODS, "b-worker-0", grace_seconds=0)
    await stage.quiet()
    assert set(await stage.pods(2)) == {"a-worker-0", "a-worker-1"}

    await stage.bind("a-worker-1", "node")
    await stage.pods(4, attempt=0)
    status = await stage.status("b", retryCount=0, disruptionCount=0)
    assert (status["givenBack"]["count"], status.get("failures")) == (1, None)


async def test_a_lone_gang_that_cannot_fit_says_so_and_waits_for_a_node_in_silence(stage):
    await stage.submit(short(3, 1))
    await place_partly(stage, "job", 2, 3)
    status = await stage.message("The gang of 3 pods can never fit")
    assert status["message"].endswith("cannot be placed: full")
    await stage.quiet()
    assert len(stage.proxy.requests("list", "nodes")) == 1
    assert not stage.proxy.requests("delete")

    await add_node(stage, "new")
    await stage.bind("job-worker-2", "new")
    await stage.run_pods(*await stage.pods(3))
    assert "message" not in await stage.status(phase="Running")


async def test_a_scheduler_that_is_installed_later_is_found(cluster, stage):
    """The last test here, as it leaves a CRD behind."""
    await stage.submit(short(2, schedulerName="volcano"), "early")
    await stage.status("early", scheduler="none")
    await stage.quiet()
    install(cluster, stand_in(VOLCANO))
    await served(stage.client, VOLCANO)
    await stage.submit(short(2, schedulerName="volcano"), "late")
    assert (await only(stage, VOLCANO))["metadata"]["name"].startswith("late-")
