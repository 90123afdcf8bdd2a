"""Fills a cluster with jobs, pods and nodes as months of use would, with no controller.

Of 100 jobs, 2 run, 1 waits for GPUs, 10 have failed and 87 have succeeded. Each has 4 pods of
2 GPUs, which the finished ones no longer have. The statuses are the state machine's own.
"""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import cache

import msgspec

from benchmarks import kubelet
from benchmarks.arena import Slim, each
from benchmarks.contenders import unchecked_crd
from gpujob.api.names import GPU
from gpujob.api.validation.crd import crd
from gpujob.kube import NODES, PODS
from gpujob.manifests.job_manifests import JobManifests
from gpujob.sdk.jobs.reading import GPUJOBS, as_job
from tests.lifecycle.world import World
from tests.support.specs import job_document, short
from tests.support.stage import container_status, install_crd, timestamp

RUNNING, WAITING, FAILED = "train-00000", "train-00002", "train-00003"

_STATES = ["running"] * 2 + ["waiting"] + ["failed"] * 10 + ["succeeded"] * 87
_PODS, _GPUS, _PODS_PER_NODE = 4, 2, 4
_UNPLACED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": f"0/8 nodes are available: 8 Insufficient {GPU}.",
}
_TRACEBACK = """Traceback (most recent call last):
  File "/workdir/train.py", line 212, in <module>
    loss = model(batch).loss
RuntimeError: The size of tensor a (4096) must match the size of tensor b (4097)
"""


def _spec(pods):
    command = ["torchrun", "train.py", "--config", "configs/base.yaml", "--lr", "3e-4"]
    return short(pods, _GPUS, command=command, plugins={"pytorch": []}, maxRetry=1)


@cache
def _status(state, pods):
    world = World(_spec(pods), settle=False)
    world.now = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=3)
    world.at_once()
    if state != "waiting":
        world.start().wait(3600)
    if state == "succeeded":
        world.succeed(*world.names)
    if state == "failed":
        world.fail("worker-1", message=_TRACEBACK).wait(60).reap().wait(60).start().wait(3600)
        world.fail("worker-1", message=_TRACEBACK).wait(60).reap()
    return msgspec.json.decode(msgspec.json.encode(world.wait(60).status))


def _lenient_crd():
    """It takes a job and its status in one write and checks nothing, which is far quicker."""
    definition = unchecked_crd()
    del definition["spec"]["versions"][0]["subresources"]
    return definition


class Crowd:
    def __init__(self, arena, namespace, log_port):
        self._arena, self._client = arena, arena.client
        self._namespace, self._log_port = namespace, log_port
        self._jobs = self._placed = self._nodes = 0

    async def grow(self, jobs, wide_name, ranks):
        """Up to so many jobs, and a running one with so many ranks. No GPU is left free."""
        await self._define(_lenient_crd())
        await self._add(wide_name, "running", ranks)
        await each(
            range(self._jobs, jobs),
            lambda n: self._add(f"train-{n:05}", _STATES[n % len(_STATES)], _PODS, f"team-{n % 7}"),
        )
        nodes = -(-self._placed // _PODS_PER_NODE)
        await each(range(self._nodes, nodes), self._add_node)
        self._jobs, self._nodes = jobs, nodes
        await self._define(crd())

    async def _define(self, definition):
        install_crd(self._arena.cluster, definition)
        await asyncio.sleep(1)  # The server changes over a moment later, and fills a new cache.
        await self._client.list(GPUJOBS, label_selector="none", into=Slim)

    async def _add(self, name, state, pods, team="team-0"):
        document = job_document(_spec(pods), name, labels={"team": team})
        document["status"] = _status(state, pods)
        job = await self._client.create(GPUJOBS, document, namespace=self._namespace)
        if state in ("running", "waiting"):
            for made in JobManifests(as_job(job)).render():
                if made["kind"] == "Pod":
                    await self._add_pod(made, state)

    async def _add_pod(self, pod, state):
        status = {"conditions": [_UNPLACED]}
        if state == "running":
            pod["spec"] = pod["spec"] | {"nodeName": f"node-{self._placed // _PODS_PER_NODE}"}
            self._placed += 1
            running = {"running": {"startedAt": timestamp()}}
            containers = [container_status(c["name"], running) for c in pod["spec"]["containers"]]
            status = {"phase": "Running", "startTime": timestamp(), "containerStatuses": containers}
        where = {"namespace": self._namespace, "into": Slim}
        name = (await self._client.create(PODS, pod, **where)).metadata.name
        await self._client.patch(PODS, name, {"status": status}, subresource="status", **where)

    async def _add_node(self, number):
        room = {GPU: str(_GPUS * _PODS_PER_NODE), "pods": "110"}
        node = kubelet.node(f"node-{number}", self._log_port, allocatable=room)
        await self._client.create(NODES, node, into=Slim)
