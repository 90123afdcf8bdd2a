"""A fresh control plane, and the instruments that every contender is measured with."""

import asyncio
import re
import subprocess
import time
from collections import Counter
from contextlib import aclosing, asynccontextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from gpujob.kube import PODS, Resource, connect
from gpujob.local.control_plane import ControlPlane
from gpujob.local.pki import server_context
from gpujob.local.programs import ensure_programs
from tests.support.cluster import Cluster
from tests.support.stage import container_status, exited, timestamp

NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
CONCURRENCY = 32
_COUNTER = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
_JOB_RESOURCES = {"pods", "jobs", "gpujobs", "events", "configmaps"}


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class Slim(msgspec.Struct):
    metadata: Metadata


async def each(items, call):
    """Call for every item, with a fixed number of calls in flight."""
    waiting = iter(items)

    async def work():
        for item in waiting:
            await call(item)

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


class Arena:
    def __init__(self, plane, client):
        self.cluster, self.client = Cluster(plane.kubeconfig), client
        self.kubelet_tls = server_context(plane.kubeconfig.parent / "pki")
        self._processes = plane.processes
        self._serial = count()

    async def new_namespace(self):
        name = f"bench-{next(self._serial)}"
        await self.client.create(NAMESPACES, {"metadata": {"name": name}})
        await self.client.create(ACCOUNTS, {"metadata": {"name": "default"}}, namespace=name)
        return name

    async def pod_names(self, namespace):
        listing = await self.client.list(PODS, namespace=namespace, into=Slim)
        return [pod.metadata.name for pod in listing.items]

    async def version_of_pods(self, namespace):
        return (await self.client.list(PODS, namespace=namespace, into=Slim)).resource_version

    async def pod_events(self, namespace, version, label_selector=None):
        """Every change after that version. The server closes a watch that falls behind."""
        which = {"namespace": namespace, "label_selector": label_selector, "into": Slim}
        while True:
            watch = self.client.watch(PODS, resource_version=version, **which)
            async with aclosing(watch):
                async for event in watch:
                    version = event.object.metadata.resource_version
                    yield event

    async def time_until_pods(self, namespace, number, action):
        """Seconds from the start of `action` until a watch has shown so many new pods."""
        version = await self.version_of_pods(namespace)

        async def arrivals():
            seen = set()
            async with aclosing(self.pod_events(namespace, version)) as events:
                while len(seen) < number:
                    if (event := await anext(events)).type == "ADDED":
                        seen.add(event.object.metadata.uid)
                return time.perf_counter()

        watching = asyncio.create_task(arrivals())
        await asyncio.sleep(0.05)  # Opening the watch is no part of the measure.
        start = time.perf_counter()
        await action()
        return await asyncio.wait_for(watching, 900) - start

    async def set_phase(self, namespace, name, phase):
        states = {"Running": {"running": {"startedAt": timestamp()}}, "Succeeded": exited(0)}
        containers = [container_status("main", states.get(phase) or exited(1))]
        body = {"status": {"phase": phase, "containerStatuses": containers}}
        await self.client.patch(
            PODS, name, body, namespace=namespace, subresource="status", into=Slim
        )

    def cpu_seconds(self):
        """Of the API server and etcd together."""
        return sum(map(cpu_seconds, self._processes.values()))

    def requests(self):
        """By verb and resource, as the API server has counted them."""
        totals = Counter()
        for labels, value in _COUNTER.findall(self.cluster.kubectl("get", "--raw=/metrics").stdout):
            label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            if label["resource"] in _JOB_RESOURCES:
                resource = f"{label['resource']}/{label['subresource']}".rstrip("/")
                totals[label["verb"], resource] += int(float(value))
        return totals

    async def settle(self, seconds=1.5):
        """Wait until the contender has stopped sending requests."""
        before = None
        while before != (before := self.requests()):
            await asyncio.sleep(seconds)


@asynccontextmanager
async def fresh_arena(definition=None, *, for_admins=False):
    """etcd and the API server alone. No scheduler runs, and pods' statuses are scripted."""
    with TemporaryDirectory() as folder, ControlPlane(ensure_programs(), Path(folder)) as plane:
        plane.start_api_server()
        if definition:
            plane.store_crd(definition)
        plane.wait_for_api_server(for_admins=for_admins)
        async with connect(kubeconfig=plane.kubeconfig) as client:
            yield Arena(plane, client)


def cpu_seconds(process: subprocess.Popen):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def resident_megabytes(process: subprocess.Popen, *, peak=False):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) * 1024 / 1e6
