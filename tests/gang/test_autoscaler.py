"""A pool of GPU nodes that an autoscaler grows from zero, with the real scheduler."""

import asyncio
from datetime import timedelta

import pytest

from gpujob.kube import NODES
from gpujob.lifecycle import Timings
from tests.gang.autoscaler import Autoscaler
from tests.gang.scenes import arrange, make_job, member
from tests.gang.stand_ins import own_cluster, served
from tests.support.specs import short, task
from tests.support.stage import GPUJOBS, eventually, open_stage

KARPENTER = "karpenter.sh/do-not-disrupt"
CLUSTER_AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def annotated(annotations, **fields):
    worker = task("worker", **fields)
    worker["template"]["metadata"] = {"annotations": annotations}
    return {"tasks": [worker]}


@pytest.mark.parametrize("own", [{}, {KARPENTER: "30m"}, {CLUSTER_AUTOSCALER: "true"}])
def test_pods_ask_autoscalers_to_leave_them_alone_unless_the_user_says_otherwise(own):
    job = make_job(annotated(own))
    annotations = member(job, arrange("none", job))["metadata"]["annotations"]
    assert ({KARPENTER: "true", CLUSTER_AUTOSCALER: "false"} | own).items() <= annotations.items()


@pytest.fixture
async def stage(programs, tmp_path):
    (tmp_path / "plane").mkdir()
    with own_cluster(tmp_path / "plane", scheduler=True) as cluster:
        async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
            await served(stage.client, GPUJOBS)
            yield stage


@pytest.mark.slow
async def test_a_large_gang_starts_among_small_rivals_and_is_never_evicted(stage):
    """Each pod takes 2 of its node's 3 GPUs, so every node is underused."""

    async def until(name, holds):
        async def check():
            status = (await stage.get(GPUJOBS, name)).get("status")
            return status and holds(status) and status

        return await eventually(check, seconds=120)

    await stage.start_controller(timings=Timings(gang_grace=timedelta(seconds=0.1)))
    autoscaler = Autoscaler(stage, gpus_per_node=3, seconds_per_node=2)
    running = asyncio.create_task(autoscaler.run())
    try:
        await stage.submit(short(5, 2), "large")
        await stage.submit(short(1, 2), "small")
        await stage.submit(short(2, 2), "pair")
        await stage.submit(annotated({KARPENTER: "false"}, gpus=2), "movable")
        await until("large", lambda status: status["phase"] == "Running")
        await until("small", lambda status: status["phase"] == "Running")
        await until("pair", lambda status: status["phase"] == "Running")
        await until("movable", lambda status: status["disruptionCount"])
    finally:
        running.cancel()
    await until("large", lambda status: (status["phase"], status["attempt"]) == ("Running", 0))
    assert set(autoscaler.evicted) == {"movable-worker-0"}
    assert not [r for r in stage.proxy.requests("delete", "pods") if "large" in r.path]
    assert len(await stage.all(NODES)) >= 8
