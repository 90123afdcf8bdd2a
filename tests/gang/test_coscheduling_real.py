"""Against scheduler-plugins' real scheduler and controller, with real processes.

The cluster has 2 nodes of 2 GPUs.
"""

import json
from contextlib import contextmanager

import pytest

from gpujob.kube import PODS, Resource
from gpujob.local import LocalCluster
from tests.gang.ranks import stage_with_ranks
from tests.gang.stand_ins import COSCHEDULING, condition, gone, only
from tests.support.cluster import Cluster
from tests.support.peers import checkout_of, running
from tests.support.specs import on
from tests.support.stage import eventually

CHECKOUT, needs_it = checkout_of("scheduler-plugins", "GPUJOB_COSCHEDULING")
pytestmark = [needs_it, pytest.mark.cluster, pytest.mark.timeout(600)]

SCHEDULER = "scheduler-plugins-scheduler"
PRIORITIES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With the CRDs and their controller, but no scheduler for them."""
    folder = tmp_path_factory.mktemp("coscheduling")
    with LocalCluster(nodes=2, gpus_per_node=2, workdir=folder) as local:
        cluster = Cluster(local.kubeconfig, folder)
        cluster.kubectl("create", "-f", CHECKOUT / "config/crd/bases")
        command = CHECKOUT / "bin/controller", "--metricsAddr=0", "--probeAddr=0"
        with running(cluster, folder / "controller.log", *command):
            yield cluster


@contextmanager
def scheduler_on(cluster, folder):
    profile = {
        "schedulerName": SCHEDULER,
        "plugins": {
            "multiPoint": {
                "enabled": [{"name": "Coscheduling"}],
                "disabled": [{"name": "PrioritySort"}],
            }
        },
    }
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig)},
        "profiles": [profile],
    }
    (config := folder / "scheduler.json").write_text(json.dumps(settings))
    command = CHECKOUT / "bin/kube-scheduler", f"--config={config}", "--secure-port=0"
    with running(cluster, folder / "scheduler.log", *command):
        yield


@pytest.fixture
async def stage(cluster, tmp_path):
    with scheduler_on(cluster, tmp_path):
        async with stage_with_ranks(cluster, tmp_path) as stage:
            yield stage


async def placed(stage, job):
    pods = await stage.all(PODS)
    return [name for name, p in pods.items() if name.startswith(job) and "nodeName" in p["spec"]]


async def settled(stage, count):
    """Wait until the scheduler has refused so many pods, and the group's status has caught up."""

    async def refused():
        conditions = (
            condition(p["status"], "PodScheduled") for p in (await stage.all(PODS)).values()
        )
        return sum(bool(c and c["status"] == "False") for c in conditions) == count

    await eventually(refused)
    await only(stage, COSCHEDULING, lambda g: g.get("status", {}).get("phase") == "Scheduling")


async def test_gangs_that_do_not_fit_together_start_whole_and_in_turn(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(3), "first")
    await ranks.started(3, "first")
    await stage.submit(ranks.spec(3))
    await stage.message("cannot be placed")
    assert not await placed(stage, "job")

    ranks.exit(0, 0, 1, 2, job="first")
    await ranks.started(3)
    ranks.exit(0, 0, 1, 2)
    status = await stage.status(phase="Succeeded", attempt=0, scheduler="coscheduling")
    assert condition(status, "AtomicPlacement")["status"] == "True"
    await gone(stage, COSCHEDULING)


@pytest.mark.parametrize("mode", ["Recreate", "InPlace"])
async def test_a_gang_is_placed_again_after_a_crash_an_eviction_and_scaling(stage, mode):
    ranks = stage.ranks
    await stage.submit(ranks.spec(2, recovery={"mode": mode}, maxRetry=1, plugins={"pytorch": []}))
    await ranks.started(2)
    ranks.exit(1, 1)
    await ranks.started(2, attempt=1)
    await stage.delete(PODS, "job-worker-1")
    await ranks.started(2, attempt=2)
    await stage.edit(replicas=4)
    await ranks.started(4, attempt=3)
    await only(stage, COSCHEDULING, lambda group: group["spec"]["minMember"] == 4)
    await stage.status(retryCount=1, disruptionCount=1, scheduler="coscheduling")


async def test_a_gang_starts_when_a_pod_of_another_scheduler_makes_room(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(1), "lone")
    await ranks.started(1, "lone")
    await stage.submit(ranks.spec(4))
    await stage.message("cannot be placed")
    await settled(stage, 4)
    ranks.exit(0, 0, job="lone")
    await ranks.started(4)


async def test_a_gang_of_higher_priority_preempts_what_is_in_its_way(stage):
    await stage.create(PRIORITIES, {"metadata": {"name": "high"}, "value": 100})
    # Another scheduler would put the victim back on a node that this one has reserved.
    await stage.submit(stage.ranks.spec(1, schedulerName=SCHEDULER), "lone")
    await stage.ranks.started(1, "lone")
    await stage.submit(stage.ranks.spec(4, priorityClassName="high"))
    await stage.ranks.started(4)
    await stage.status("lone", disruptionCount=1)


async def test_a_replacement_is_placed_after_its_peers_have_finished(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(3, policies=[on("PodEvicted", "RestartPod")]))
    await ranks.started(3)
    ranks.exit(0, 0, 1)
    await stage.status(where=lambda status: status["tasks"][0]["succeeded"] == 2)
    await stage.delete(PODS, "job-worker-2")
    await stage.status(disruptionCount=1)
    ranks.exit(0, 2)
    await stage.status(phase="Succeeded", scheduler="coscheduling")


async def test_a_gang_runs_without_the_scheduler_when_only_its_controller_is_left(
    cluster, tmp_path
):
    async with stage_with_ranks(cluster, tmp_path) as stage:
        await stage.submit(stage.ranks.spec(2))
        await stage.status(scheduler="coscheduling")
        await stage.ranks.started(2)
        status = await stage.status(scheduler="none", disruptionCount=0)
        assert condition(status, "SchedulerSubstituted")["reason"] == "NoAnswer"
        await gone(stage, COSCHEDULING)
