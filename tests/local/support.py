"""Running bare pods, and looking at the machine from outside."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from gpujob.kube import PODS, NotFound
from tests.support.commands import pause_after

PATIENCE = 60


def sh(script, name="main", **fields):
    return {"name": name, "image": "ignored", "command": ["sh", "-c", script], **fields}


def python(script, name="main", **fields):
    return {"name": name, "image": "ignored", "command": ["python", "-c", script], **fields}


def wait_for_file(path):
    """A line of shell, with which a test holds a container until it has looked."""
    return f"until [ -e '{path}' ]; do sleep 0.05; done"


def container_status(pod, position=0, kind="containerStatuses"):
    statuses = pod["status"].get(kind)
    return statuses[position] if statuses else {"state": {}}


def terminated(pod):
    return container_status(pod)["state"]["terminated"]


def waiting(pod):
    return container_status(pod)["state"].get("waiting", {})


def conditions(pod):
    return {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}


async def eventually(look, describe=lambda: ""):
    began = time.monotonic()
    while not (found := await look()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"gave up waiting: {describe()}"
        await asyncio.sleep(pause_after(waited, 0.05))
    return found


class Pods:
    """The pods of one namespace."""

    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace

    async def add(self, resource, name, labels=None, **fields):
        body = {"metadata": {"name": name, "labels": labels}, **fields}
        return await self.client.create(resource, body, namespace=self.namespace)

    async def create(self, name, *containers, labels=None, **spec):
        spec = {"restartPolicy": "Never", "containers": containers, **spec}
        return await self.add(PODS, name, labels, spec=spec)

    async def get(self, name):
        with contextlib.suppress(NotFound):
            return await self.client.get(PODS, name, namespace=self.namespace)

    async def patch(self, name, body, resource=PODS):
        await self.client.patch(resource, name, body, namespace=self.namespace)

    async def delete(self, name, resource=PODS, **options):
        await self.client.delete(resource, name, namespace=self.namespace, **options)

    async def until(self, name, condition):
        pod = None

        async def look():
            nonlocal pod
            pod = await self.get(name)
            return pod if pod and condition(pod) else None

        return await eventually(look, lambda: pod and pod["status"])

    async def ready(self, name):
        return await self.until(name, lambda pod: conditions(pod).get("Ready") == "True")

    async def ended(self, name):
        return await self.until(name, lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed"))

    async def gone(self, name):
        async def look():
            return await self.get(name) is None

        await eventually(look)

    async def logs(self, name, **options):
        chunks = self.client.logs(name, namespace=self.namespace, **options)
        return b"".join([chunk async for chunk in chunks]).decode()

    async def printed(self, name, text):
        async def look():
            return text in await self.logs(name)

        await self.until(name, lambda pod: pod["status"]["phase"] != "Pending")
        await eventually(look)

    async def output(self, name, *containers, **spec):
        """Run a pod that has to succeed, and return the lines that it printed."""
        await self.create(name, *containers, **spec)
        pod, logs = await self.ended(name), await self.logs(name, container=containers[0]["name"])
        assert pod["status"]["phase"] == "Succeeded", (logs, pod["status"])
        return logs.splitlines()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def listening_addresses(pids):
    """The TCP and UDP addresses, in this network namespace, on which the processes listen."""
    sockets = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    sockets.add(os.fspath(descriptor.readlink()))
    found = set()
    for table in Path("/proc/net").glob("[tu][cd]p*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] in ("0A", "07") and f"socket:[{row[9]}]" in sockets:
                address, port = row[1].split(":")
                found.add((".".join(map(str, bytes.fromhex(address)[::-1])), int(port, 16)))
    return found
