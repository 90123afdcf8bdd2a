"""Restarts in place under a real Kueue, with real supervisors on 2 nodes of 2 GPUs."""

import pytest

import gpujob
from gpujob.kube import PODS
from gpujob.local import LocalCluster
from tests.gang.ranks import stage_with_ranks
from tests.gang.real_kueue import create_queue, kueue_on
from tests.gang.stand_ins import KUEUE, only
from tests.support.cluster import Cluster
from tests.support.peers import checkout_of

CHECKOUT, needs_kueue = checkout_of("Kueue", "GPUJOB_KUEUE")
pytestmark = [needs_kueue, pytest.mark.cluster, pytest.mark.timeout(600)]

QUEUED = {"kueue.x-k8s.io/queue-name": "q"}
IN_PLACE = {"recovery": {"mode": "InPlace"}, "maxRetry": 3}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kueue")
    with LocalCluster(nodes=2, gpus_per_node=2, workdir=folder) as local:
        cluster = Cluster(local.kubeconfig, folder)
        with kueue_on(cluster, CHECKOUT, folder):
            yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    async with stage_with_ranks(cluster, tmp_path) as stage:
        await create_queue(stage)
        yield stage


async def test_a_gang_keeps_its_quota_through_a_crash_and_the_loss_of_a_pod(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(3, **IN_PLACE), labels=QUEUED)
    pods = await ranks.started(3)
    workload = (await only(stage, KUEUE))["metadata"]
    await stage.submit(ranks.spec(2), "next", labels=QUEUED)
    await stage.message("insufficient unused quota", "next")

    ranks.exit(1, 1)
    assert await ranks.started(3, attempt=1) == pods

    await stage.delete(PODS, "job-worker-2")
    kept = (await ranks.started(3, attempt=2)).items() & pods.items()
    assert {name for name, _ in kept} == {"job-worker-0", "job-worker-1"}
    assert (await stage.get(KUEUE, workload["name"]))["metadata"]["uid"] == workload["uid"]
    await stage.message("insufficient unused quota", "next")

    ranks.exit(0, 0, 1, 2, attempt=2)
    await stage.status(phase="Succeeded", retryCount=1, disruptionCount=1)
    await ranks.started(2, "next")


async def test_a_typo_is_mended_without_the_rival_getting_in(stage, cluster, tmp_path):
    ranks, code = stage.ranks, tmp_path / "code"
    code.mkdir()
    (code / "train.sh").write_text('[ $GPUJOB_INDEX != 1 ] || ehco typo || exit; exec "$@"')
    command = [word.replace("$$", "$") for word in ranks.spec(3)["command"]]
    options = {"name": "job", "code": code, "replicas": 3, "gpus": 1, "hold_on_failure": "1h"}
    async with gpujob.AsyncClient(kubeconfig=cluster.kubeconfig, namespace=stage.namespace) as user:
        await user.submit(gpujob.job(["sh", "train.sh", *command], queue="q", **options))
        await stage.status(where=lambda status: status.get("phase") in ("Running", "Held"))
        await stage.submit(ranks.spec(2), "rival", labels=QUEUED)
        await stage.message("insufficient unused quota", "rival")
        await stage.status(phase="Held")
        pods = await stage.all(PODS)
        assert "ehco" in (await user.why("job")).first_cause.message

        (code / "train.sh").write_text('exec "$@"')
        await user.restart("job", code=code)
        for name, uid in (await ranks.started(3, attempt=1)).items():
            assert pods[name]["metadata"]["uid"] == uid
        rivals = [pod for name, pod in (await stage.all(PODS)).items() if name.startswith("rival")]
        assert [bool(pod["spec"].get("schedulingGates")) for pod in rivals] == [True, True]

    ranks.exit(0, 0, 1, 2, attempt=1)
    await stage.status(phase="Succeeded", retryCount=0, disruptionCount=0)
    await ranks.started(2, "rival")


async def test_a_hold_that_runs_out_gives_the_quota_back(stage):
    ranks, recovery = stage.ranks, {"mode": "InPlace", "holdOnFailure": "1h"}
    await stage.submit(ranks.spec(3, recovery=recovery), labels=QUEUED)
    await ranks.started(3)
    ranks.exit(7, 0)
    await stage.status(phase="Held")
    await stage.submit(ranks.spec(4), "next", labels=QUEUED)
    await stage.message("insufficient unused quota", "next")
    await stage.edit(activeDeadlineSeconds=1)
    assert (await stage.status(phase="Failed"))["cause"]["exitCode"] == 7
    await ranks.started(4, "next")


async def test_a_gang_that_fails_for_good_gives_its_quota_back(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(3, **IN_PLACE | {"maxRetry": 1}), labels=QUEUED)
    for attempt in (0, 1):
        await ranks.started(3, attempt=attempt)
        ranks.exit(1, 0, attempt=attempt)
    await stage.status(phase="Failed")
    await stage.submit(ranks.spec(4), "next", labels=QUEUED)
    await ranks.started(4, "next")


async def test_a_gang_that_is_scaled_or_preempted_is_admitted_anew(stage):
    ranks = stage.ranks
    await stage.submit(ranks.spec(2, **IN_PLACE), labels=QUEUED)
    before = await ranks.started(2)
    await stage.edit(replicas=3)
    assert not (await ranks.started(3, attempt=1)).items() & before.items()

    urgent = QUEUED | {"kueue.x-k8s.io/priority-class": stage.namespace}
    await stage.submit(ranks.spec(2), "urgent", labels=urgent)
    await ranks.started(2, "urgent")
    await stage.message("Waiting for Kueue")
    ranks.exit(0, 0, 1, job="urgent")
    pods = await ranks.started(3, attempt=2)

    ranks.exit(1, 0, attempt=2)
    assert await ranks.started(3, attempt=3) == pods
    await stage.status(retryCount=1, disruptionCount=1)
