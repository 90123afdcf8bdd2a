"""`--queue` and `doctor` on a cluster that gains one system after another, and moves under them."""

import pytest

import gpujob
from gpujob.kube import Resource
from tests.gang.stand_ins import VOLCANO, install, only, own_cluster, served
from tests.support.specs import short, task
from tests.support.stage import GPUJOBS, open_stage
from tests.support.stand_in_crd import stand_in

pytestmark = pytest.mark.slow

LOCAL_QUEUES = Resource("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
KAI_QUEUES = Resource("scheduling.run.ai/v2", "Queue", "queues")
LABEL = "kueue.x-k8s.io/queue-name"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory.mktemp("queues")) as cluster:
        yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
        await served(stage.client, GPUJOBS)
        yield stage


async def add(cluster, stage, *resources):
    install(cluster, *map(stand_in, resources))
    await served(stage.client, *resources)


async def test_a_queue_goes_to_the_system_that_has_it(cluster, stage):
    async with gpujob.AsyncClient(
        kubeconfig=cluster.kubeconfig, namespace=stage.namespace
    ) as client:

        async def sent(queue, **fields):
            job = await client.submit(gpujob.job(["true"], queue=queue, **fields), dry_run=True)
            return job.metadata.labels.get(LABEL), job.spec.queue

        async def advice():
            return [check.step.advice for check in await client.doctor() if check.name == "Queue"]

        assert (await sent("ml"), await advice()) == ((None, "ml"), [])

        await add(cluster, stage, LOCAL_QUEUES)
        assert await advice() == ["Ask an administrator for one, and pass --queue NAME"]
        await stage.create(LOCAL_QUEUES, {"metadata": {"name": "ml"}})
        assert await sent("ml") == ("ml", None)
        assert await sent("misspelt") == ("misspelt", None)
        assert await sent("root.ml") == (None, "root.ml")
        assert await sent("ml", scheduler_name="volcano") == (None, "ml")
        assert await sent("inner", label={LABEL: "ml"}) == ("ml", "inner")

        await add(cluster, stage, VOLCANO, KAI_QUEUES)
        await stage.create(KAI_QUEUES, {"metadata": {"name": "all"}})
        await stage.create(KAI_QUEUES, {"metadata": {"name": "b"}, "spec": {"parentQueue": "all"}})
        assert (await sent("ml"), await sent("b")) == (("ml", None), (None, "b"))
        assert await advice() == [f"To run in one, pass --queue {name}" for name in ("ml", "b")]


@pytest.mark.parametrize("form", ["short", "tasks"])
async def test_a_moved_job_has_new_pods_a_new_group_and_a_new_count(cluster, stage, form):
    def spec(gpus, pool):
        pod = {"nodeSelector": {"pool": pool}}
        return (
            short(2, gpus, **pod)
            if form == "short"
            else {"tasks": [task("a", 2, gpus=gpus, pod=pod)]}
        )

    async def admit(gpus):
        group = await only(
            stage, VOLCANO, lambda g: g["spec"]["minResources"]["nvidia.com/gpu"] == gpus
        )
        await stage.patch(VOLCANO, group["metadata"]["name"], {"status": {"phase": "Inqueue"}})
        return await stage.pods(2)

    await add(cluster, stage, VOLCANO)
    await stage.start_controller()
    await stage.submit(spec(1, "a"))
    await stage.run_pods(*await admit("2"))
    await stage.status(phase="Running")
    await stage.edit(suspend=True)
    await stage.status(phase="Aborted")
    await stage.edit(**spec(4, "b"))
    await stage.status(phase="Aborted", gpus=8)
    await stage.edit(suspend=False)
    for pod in (await admit("8")).values():
        assert pod["spec"]["nodeSelector"] == {"pool": "b"}
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "4"}
