"""A stand-in for Karpenter with its default settings, and for the kubelets of its nodes.

It adds nodes, one at a time and slowly, while there are pods that the scheduler has marked as
unschedulable. It removes a node that is empty or underused, and evicts its pods, unless one that
has not ended has the annotation `karpenter.sh/do-not-disrupt: "true"`.
"""

import asyncio
from contextlib import suppress
from itertools import count
from time import monotonic

from gpujob.kube import NODES, PODS, NotFound
from tests.gang.stand_ins import add_node, condition


class Autoscaler:
    def __init__(self, stage, *, gpus_per_node, seconds_per_node):
        self._stage, self._gpus, self._seconds = stage, gpus_per_node, seconds_per_node
        self._arrivals = {}
        self.evicted = []

    async def run(self):
        await asyncio.gather(self._provision(), self._consolidate(), self._run_pods())

    async def _pods(self):
        """Those that have not ended, a moment from now."""
        await asyncio.sleep(0.3)
        pods = await self._stage.all(PODS)
        return {n: p for n, p in pods.items() if p["status"]["phase"] in ("Pending", "Running")}

    async def _provision(self):
        for number in count():
            while not any(map(_is_unschedulable, (await self._pods()).values())):
                pass
            await asyncio.sleep(self._seconds)
            await add_node(self._stage, f"node-{number}", self._gpus)
            self._arrivals[f"node-{number}"] = monotonic()

    async def _consolidate(self):
        while True:
            # A new node is left alone until the pods that it was added for have had their chance.
            settled = [
                n for n, came in self._arrivals.items() if monotonic() > came + self._seconds
            ]
            pods = await self._pods()
            for node in settled:
                here = {n: pod for n, pod in pods.items() if pod["spec"].get("nodeName") == node}
                is_underused = sum(map(_gpus, here.values())) < self._gpus
                if is_underused and not any(map(_is_protected, here.values())):
                    await self._remove(node, here)

    async def _remove(self, node, pods):
        await self._stage.delete(NODES, node)
        del self._arrivals[node]
        for name in pods:
            self.evicted.append(name)
            await self._stage.delete(PODS, name, grace_seconds=0)

    async def _run_pods(self):
        while True:
            for name, pod in (await self._pods()).items():
                with suppress(NotFound):
                    if "deletionTimestamp" in pod["metadata"]:
                        await self._stage.delete(PODS, name, grace_seconds=0)
                    elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                        await self._stage.run_pods(name)


def _is_unschedulable(pod):
    return (condition(pod["status"], "PodScheduled") or {}).get("reason") == "Unschedulable"


def _is_protected(pod):
    return pod["metadata"]["annotations"].get("karpenter.sh/do-not-disrupt") == "true"


def _gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
