"""A small kubelet for pods that restart in place, which runs their real supervisors.

It passes orders on, writes pod statuses, and lends a proxy the pods' ports and logs. Each pod runs
a shell script in place of its command, and each pod and each job's Service has a loopback address.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from gpujob.api.pods.reader import read_pod
from gpujob.inpod.launch import FIRST_ORDER_VARIABLE, UID_VARIABLE
from gpujob.inpod.supervisor import protocol
from gpujob.kube import PODS, SECRETS, ApiError, Conflict, NotFound, Unreachable
from gpujob.runtime import Changed, Deleted, Listed, Watcher
from tests.inpod import pods as inpod
from tests.support.stage import container_status, exited, timestamp

# What a script can do. Its parent is the supervisor.
HANG = "exec tail --pid=$PPID --sleep-interval=0.2 -f /dev/null"
BE_KILLED_WHOLE = "kill -9 $PPID"
BE_EVICTED = 'touch "$EVICTED"; kill -9 $PPID'


async def insist(call):
    """Repeat a request through an outage. None if its object has gone, or is another one now."""
    while True:
        try:
            return await call()
        except (NotFound, Conflict):
            return None
        except (ApiError, Unreachable) as error:
            if getattr(error, "status", 0) == 422 and "uid" in str(error):
                return None
            await asyncio.sleep(0.2)


class SupervisingKubelet:
    def __init__(self, client, namespace, folder):
        self.scripts = {}  # By job. A script can read $GPUJOB_ATTEMPT, $INDEX and $SIZE.
        self.on_order = lambda pod, container: False  # If true, it has dealt with a new order.
        self.launch_fields = {}  # By pod name, what to change in its launch.
        self.containers = {}  # By pod name, the latest.
        self.port, self._member_port = inpod.free_port(), inpod.free_port()
        self._client, self._namespace, self._folder = client, namespace, folder
        self._hosts = defaultdict(
            lambda: f"127.1.{len(self._hosts) // 250}.{len(self._hosts) % 250}"
        )
        self._pods = {}  # By UID, as last seen.
        self._tasks = {}

    def starts(self, job):
        """The attempt and index of each start of a job's script, in order."""
        ledger = self._folder / f"{job}.starts"
        lines = ledger.read_text().splitlines() if ledger.exists() else ()
        return [tuple(map(int, line.split())) for line in lines]

    def host_of(self, job):
        return self._hosts[job]

    def address_of(self, pod_name, port):
        """For the proxy: where a pod's port really is. None for a pod that is not on this node."""
        if not (container := self.containers.get(pod_name)):
            return None
        if port == protocol.MEMBER_PORT:
            return self.host_of(container.uid), self._member_port
        pod = self._pods.get(container.uid)
        is_elected = pod and pod.order.hub
        return self.host_of(container.uid if is_elected else container.job), self.port

    def log_of(self, pod_name):
        """For the proxy, with timestamps."""
        container, now = self.containers.get(pod_name), datetime.now(UTC).isoformat()
        lines = container.log.splitlines(keepends=True) if container else None
        return lines and "".join(f"{now} {line}" for line in lines)

    async def follow(self):
        """Run the namespace's pods until cancelled."""
        try:
            async for event in Watcher(self._client, PODS, read_pod, namespace=self._namespace):
                self.see(event)
        finally:
            await self.close()

    def see(self, event):
        match event:
            case Listed(pod) | Changed(pod):
                self._pods[pod.uid] = pod
                if pod.uid not in self._tasks:
                    self._tasks[pod.uid] = asyncio.create_task(self._run(pod))
            case Deleted(pod):
                self._pods.pop(pod.uid, None)

    async def close(self):
        for task in self._tasks.values():
            task.cancel()
        for outcome in await asyncio.gather(*self._tasks.values(), return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _run(self, pod):
        container = await self._start(pod)
        try:
            running = container_status("main", {"running": {"startedAt": timestamp()}})
            address = self.host_of(pod.uid)
            await self._set_status(pod, phase="Running", podIP=address, containerStatuses=[running])
            await self._attend(pod, container)
        finally:
            container.process.kill()
            container.process.wait()
        await self._set_status(pod, **self._ending(pod, container))
        while (latest := self._pods.get(pod.uid)) and not latest.deleted:
            await asyncio.sleep(0.05)
        options = {"namespace": self._namespace, "uid": pod.uid, "grace_seconds": 0}
        await insist(lambda: self._client.delete(PODS, pod.name, **options))

    async def _start(self, pod):
        job, folder = pod.owner.name, self._folder / pod.uid
        secret = await insist(
            lambda: self._client.get(SECRETS, f"{job}-supervisor", namespace=self._namespace)
        )
        folder.mkdir()
        (folder / "key").write_bytes(msgspec.convert(secret["data"][protocol.KEY_FILE], bytes))
        env = {
            FIRST_ORDER_VARIABLE: json.dumps(
                as_fields(pod.order) | {"env": [["GPUJOB_ATTEMPT", str(pod.attempt)]]}
            ),
            UID_VARIABLE: pod.uid,
            "GPUJOB_ATTEMPT": str(pod.attempt),
            "INDEX": str(pod.index),
            "STARTS": str(self._folder / f"{job}.starts"),
            "EVICTED": str(folder / "evicted"),
        }
        script = f'echo $GPUJOB_ATTEMPT $INDEX >> "$STARTS"\n{self.scripts[job]}'
        fields = {
            "task": pod.task,
            "key_file": str(folder / "key"),
            "hub_host": self.host_of(job),
            "listen_address": self.host_of(pod.uid),
            "member_port": self._member_port,
            "termination_log": str(folder / "message"),
        } | self.launch_fields.get(pod.name, {})
        container = inpod.Pod(
            folder, ["sh", "-c", script], port=self.port, index=pod.index, env=env, **fields
        )
        container.order(**as_fields(pod.order))
        container.job, container.uid, container.message_file = job, pod.uid, folder / "message"
        self.containers[pod.name] = container
        if pod.spare:
            (self._folder / f"{job}.starts.spare").touch()
        return container

    async def _attend(self, pod, container):
        """Pass orders and the pod's deletion on, until the container or the pod has gone."""
        order, is_stopping = pod.order, False
        while container.process.poll() is None and (pod := self._pods.get(pod.uid)):
            if pod.order != order:
                order = pod.order
                if not self.on_order(pod, container):
                    container.order(**as_fields(order))
            if not is_stopping and (pod.deleted or pod.told_to_stop):
                is_stopping = True
                container.process.terminate()
            await asyncio.sleep(0.02)

    def _ending(self, pod, container):
        """The status that a kubelet would write, with the policy FallbackToLogsOnError."""
        code, message = container.process.returncode, ""
        with suppress(FileNotFoundError):
            message = container.message_file.read_text()
        message = message or (container.log[-2048:] if code else "")
        state = exited(128 - code if code < 0 else code, message)
        status = {"phase": "Failed" if code else "Succeeded"}
        if (self._folder / pod.uid / "evicted").exists():
            status["reason"] = "Evicted"
        return status | {"containerStatuses": [container_status("main", state)]}

    async def _set_status(self, pod, **status):
        body = {"metadata": {"uid": pod.uid}, "status": status}
        options = {"namespace": self._namespace, "subresource": "status"}
        await insist(lambda: self._client.patch(PODS, pod.name, body, **options))


def as_fields(order):
    """The order, with the variables that the controller would add for a rank that can move."""
    env = [["INDEX", str(order.place[1])]] if order.place else []
    env += [["SIZE", str(size)] for _, size in order.gather]
    return msgspec.to_builtins(order) | {"env": env}
