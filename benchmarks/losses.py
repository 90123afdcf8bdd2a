"""What an evicted pod and a silent node cost, and the share of a troubled run that counts."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager, suppress
from itertools import count
from statistics import median

from benchmarks.training import PYTHON, START_SECONDS, TORCHRUN, Training, remove_job
from gpujob.kube import NODES, PODS, connect
from gpujob.local import LocalCluster
from tests.support.specs import job_document, on, short
from tests.support.stage import GPUJOBS

PEER_TIMEOUT = 10
IN_PLACE = {"mode": "InPlace", "peerTimeout": f"{PEER_TIMEOUT}s"}
ELASTIC_TORCHRUN = [
    *("torchrun", "--nnodes=1:2", "--max-restarts=99", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=$(GPUJOB_NAME)-worker-0.$(GPUJOB_NAME):29400", PYTHON[1]),
]
# Each has two ranks in two pods, on two of four nodes.
CONTENDERS = {
    "new pods": (PYTHON, {}),
    "elastic torchrun": (
        ELASTIC_TORCHRUN,
        {
            "plugins": {"svc": ["--publish-not-ready-addresses"]},
            # With the default, its workers read a dead attempt's addresses and wait for ever.
            "env": [{"name": "TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "value": "1"}],
            "policies": [on("PodEvicted", "RestartPod"), on("PodFailed", "RestartPod")],
        },
    ),
    "a spare, python": (PYTHON, {"recovery": IN_PLACE | {"spares": 1}}),
    "a spare, torchrun": (TORCHRUN, {"recovery": IN_PLACE | {"spares": 1}}),
    "shrinking, python": (PYTHON, {"recovery": IN_PLACE | {"minReplicas": 1}}),
}
OTHERS = ("new pods", "elastic torchrun")
SECONDS_BETWEEN_FAULTS = 60


class Bench:
    def __init__(self, cluster, client):
        self._cluster, self._client, self._numbers = cluster, client, count()

    @asynccontextmanager
    async def training(self, contender):
        """A job that trains, with any spare warm."""
        command, fields = CONTENDERS[contender]
        training = Training(self._cluster.workdir / f"loss-{next(self._numbers)}")
        name = training.folder.name
        spec = short(2, 1, command=[*command, name], plugins={"pytorch": []}, maxRetry=99) | fields
        await self._client.create(GPUJOBS, job_document(spec, name), namespace="default")
        try:
            await training.first_step_born_after(0, START_SECONDS)
            spares = spec.get("recovery", {}).get("spares", 0)
            async with asyncio.timeout(START_SECONDS):
                while await self._warm_spares(name) < spares:
                    await asyncio.sleep(0.2)
            await asyncio.sleep(3)  # The ranks' standbys are still importing.
            yield training
        finally:
            await remove_job(self._client, name)

    async def _warm_spares(self, name):
        job = await self._client.get(GPUJOBS, name, namespace="default")
        return job["status"].get("spares", {}).get("warm", 0)

    async def _pod(self, training, index):
        labels = f"gpucloud.dev/job={training.folder.name},gpucloud.dev/index={index}"
        pods = await self._client.list(PODS, namespace="default", label_selector=labels)
        return pods.items[0]

    async def evict(self, training, index=1):
        """Delete a pod with its grace period, which is what an eviction comes to."""
        name = (await self._pod(training, index))["metadata"]["name"]
        await self._client.delete(PODS, name, namespace="default")

    async def eviction(self, training, patience):
        start = time.time()
        await self.evict(training)
        return (await training.first_step_born_after(start, patience)).time - start

    async def silence(self, training, patience):
        node = (await self._pod(training, 1))["spec"]["nodeName"]
        start = time.time()
        await asyncio.to_thread(self._cluster.disconnect, node)
        try:
            return (await training.first_step_born_after(start, patience)).time - start
        finally:
            await asyncio.to_thread(self._cluster.reconnect, node)
            while not _is_ready(await self._client.get(NODES, node)):
                await asyncio.sleep(0.5)

    async def times(self, fault, contender, repeats, patience):
        """The seconds from each fault to the next step. It stops at one that takes too long."""
        times = []
        with suppress(TimeoutError):
            for _ in range(repeats):
                async with self.training(contender) as training:
                    times.append(await fault(training, patience))
                print(f"{fault.__name__}, {contender}: {times[-1]:.2f} s", file=sys.stderr)
        return times

    async def share_that_counts(self, contender, minutes):
        """Crashes and evictions take turns, one in the middle of each minute."""
        async with self.training(contender) as training:
            first, start = training.steps()[-1], time.time()
            for minute in range(minutes):
                await asyncio.sleep(start + (minute + 0.5) * SECONDS_BETWEEN_FAULTS - time.time())
                if minute % 2:
                    # Rank 0 too, except where that would end torchrun's rendezvous for good.
                    is_rank_0 = minute % 4 == 3 and contender != "elastic torchrun"
                    await self.evict(training, 0 if is_rank_0 else 1)
                else:
                    (training.folder / "kill").touch()
            await asyncio.sleep(start + minutes * SECONDS_BETWEEN_FAULTS - time.time())
            last = training.steps()[-1]
        # The steps since the last checkpoint are in neither end, unless the job has stalled.
        return (last.counted - first.counted) / max(last.time - first.time, minutes * 60 - 1)


def _is_ready(node):
    conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
    return conditions["Ready"] == "True" and not node["spec"].get("taints")


async def print_losses(options, folder):
    contenders = [name for name in CONTENDERS if options.only in name]
    with LocalCluster(nodes=4, gpus_per_node=1, workdir=folder) as cluster:
        async with connect(kubeconfig=cluster.kubeconfig) as client:
            bench = Bench(cluster, client)
            faults = {
                "A pod is evicted": (bench.eviction, options.evictions),
                "A node goes silent": (bench.silence, options.silences),
            }
            for title, (fault, repeats) in faults.items():
                times = {
                    name: await bench.times(fault, name, repeats, options.loss_patience)
                    for name in contenders * bool(repeats)
                }
                _print_table(title, times, repeats, options.loss_patience)
            wanted = contenders if options.only else ["a spare, python"]
            for name in wanted * bool(options.minutes):
                share = await bench.share_that_counts(name, options.minutes)
                print(
                    f"Steps that count in {options.minutes} min, {name}: {share:.1%} (target: 95%)"
                )


def _print_table(title, times, repeats, patience):
    if not times:
        return
    print(f"\n| {title} | Median | Range | Recovered |\n|---|---|---|---|")
    for name, each in times.items():
        figures = f"over {patience:g} s | -"
        if each:
            figures = f"{median(each):.2f} s | {min(each):.2f} to {max(each):.2f} s"
        print(f"| {name} | {figures} | {len(each)} of {repeats} |")
    if "silent" in title:
        print(f"\nTarget: {PEER_TIMEOUT + 5} s, which is peerTimeout and 5 s")
    elif others := [median(times[name]) for name in OTHERS if times.get(name)]:
        print(
            f"\nTarget with a spare: 2 s, and {min(others) / 3:.2f} s, a third of the better other"
        )
