"""The controller against a real API server, with the test playing scheduler and kubelet."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from gpujob import controller
from gpujob.api.validation.crd import crd
from gpujob.kube import PODS, NotFound, Resource, connect
from tests.controller.fast_forward import FastForward
from tests.support import commands
from tests.support.proxy import Proxy
from tests.support.specs import job_document

GPUJOBS = Resource("gpucloud.dev/v1", "GpuJob", "gpujobs")
BINDINGS = Resource("v1", "Binding", "bindings")
SHORT_WAIT_SECONDS = 2
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def install_crd(cluster, definition=None):
    """Create or update a CRD, by default ours, and wait until its kind is served."""
    definition = definition or crd()
    path, spec = f"{_CRDS}/{definition['metadata']['name']}", definition["spec"]
    if cluster.call("GET", path).get("spec", {}).get("versions") == spec["versions"]:
        return  # Applying it again would cost the API server most of a second.
    path += "?fieldManager=test&force=true"
    stored = cluster.call("PATCH", path, definition, "apply-patch+yaml")
    assert stored["kind"] == "CustomResourceDefinition", stored
    version = next(each["name"] for each in spec["versions"] if each["served"])
    group, plural = f"/apis/{spec['group']}/{version}", spec["names"]["plural"]
    commands.eventually(lambda: f'"name":"{plural}"'.encode() in cluster.request("GET", group)[1])
    commands.eventually(lambda: cluster.request("GET", f"{group}/{plural}?limit=1")[0] == 200)


async def eventually(check, seconds=60):
    """Repeat an async function until it returns something true, and return that."""
    began = time.monotonic()
    while True:
        with suppress(NotFound):
            if result := await check():
                return result
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so: {check.__doc__ or check}"
        await asyncio.sleep(commands.pause_after(waited, 0.02))


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Stage:
    """One namespace. Only the controller's traffic goes through `proxy`."""

    def __init__(self, client, proxy, namespace, resource=GPUJOBS):
        self.client, self.proxy, self.namespace, self.resource = client, proxy, namespace, resource
        self._controller = None
        self._time = FastForward()

    async def start_controller(self, **options):
        ready = asyncio.Event()

        async def serve():
            async with connect(kubeconfig=self.proxy.kubeconfig) as client:
                own = {"ready": ready, "clock": self._time.now, "follow": self._time.following}
                await controller.run(client, namespace=self.namespace, **own, **options)

        self._controller = asyncio.create_task(serve())
        waiting = asyncio.create_task(ready.wait())
        await asyncio.wait([self._controller, waiting], return_when=asyncio.FIRST_COMPLETED)
        if self._controller.done():
            waiting.cancel()
            self._controller.result()

    async def stop_controller(self):
        if self._controller:
            self._controller.cancel()
            with suppress(asyncio.CancelledError):
                await self._controller
            self._controller = None

    async def restart_controller(self, **options):
        await self.stop_controller()
        await self.start_controller(**options)

    async def quiet(self, seconds=1.3):
        """Wait until the controller has sent nothing for so many seconds of its own time.

        The default is longer than it puts off a status. Only a controller in another process makes
        the test wait them out.
        """
        seen = None
        while seen != len(self.proxy.requests()):
            seen = len(self.proxy.requests())
            await (self.advance(seconds) if self._controller else asyncio.sleep(seconds))

    def now(self):
        """The controller's time."""
        return self._time.now()

    async def advance(self, seconds):
        """Move the controller's time on, and let it do all that falls due on the way."""
        await self._settle()
        while seconds > 0:
            seconds -= self._time.skip_to_next_timer(at_most=seconds)
            await self._settle()

    async def _settle(self):
        async def is_settled():
            """the controller has seen every change, and has nothing to do"""
            seen = len(self.proxy.requests())
            is_current = await self._time.has_seen_everything(self.client, self.proxy.is_holding)
            return is_current and self._time.is_idle() and seen == len(self.proxy.requests())

        await eventually(is_settled)

    async def _eventually(self, check):
        """Like `eventually`, but skips the short waits of a controller that has nothing to do."""
        idle_polls = 0

        async def check_or_skip():
            nonlocal idle_polls
            if result := await check():
                return result
            idle_polls = idle_polls + 1 if self._time.is_idle() else 0
            if idle_polls > 2 and self._time.next_timer() <= SHORT_WAIT_SECONDS:
                await self.advance(self._time.next_timer())
            return None

        check_or_skip.__doc__ = check.__doc__
        return await eventually(check_or_skip)

    # Any object

    async def create(self, resource, body):
        header = {"apiVersion": resource.api_version, "kind": resource.kind}
        return await self.client.create(resource, header | body, namespace=self.namespace)

    async def get(self, resource, name):
        return await self.client.get(resource, name, namespace=self.namespace)

    async def patch(self, resource, name, body, **options):
        return await self.client.patch(resource, name, body, namespace=self.namespace, **options)

    async def delete(self, resource, name, **options):
        return await self.client.delete(resource, name, namespace=self.namespace, **options)

    async def all(self, resource):
        """By name."""
        listing = await self.client.list(resource, namespace=self.namespace)
        return {item["metadata"]["name"]: item for item in listing.items}

    # Jobs

    async def submit(self, spec, name="job", **metadata):
        return await self.create(GPUJOBS, job_document(spec, name, **metadata))

    async def edit(self, name="job", **spec):
        return await self.patch(self.resource, name, {"spec": spec})

    async def status(self, name="job", *, where=None, **fields):
        """Wait for a status that has these fields, and passes `where`."""
        last = {}

        async def matches():
            nonlocal last
            last = (await self.get(self.resource, name)).get("status", {})
            if last and fields.items() <= last.items() and (where is None or where(last)):
                return last
            return None

        try:
            return await self._eventually(matches)
        except AssertionError:
            raise AssertionError(f"expected {fields or where}, but the status is {last}") from None

    async def message(self, text, name="job"):
        return await self.status(name, where=lambda status: text in status.get("message", ""))

    # Pods

    async def pods(self, count, attempt=None):
        """Wait for exactly so many pods, all of that attempt, and return them by name."""

        async def there():
            pods = await self.all(PODS)
            attempts = {
                pod["metadata"]["labels"].get("gpucloud.dev/attempt") for pod in pods.values()
            }
            return len(pods) == count and (attempt is None or attempts == {str(attempt)}) and [pods]

        there.__doc__ = f"{count} pods of attempt {attempt}"
        return (await self._eventually(there))[0]

    async def bind(self, name, node):
        """A bound pod that has not ended stays Terminating until it is deleted with no grace."""
        await self.create(BINDINGS, {"metadata": {"name": name}, "target": {"name": node}})

    async def set_pod_status(self, name, **status):
        await self.patch(PODS, name, {"status": status}, subresource="status")

    async def run_pods(self, *names):
        for name in names:
            pod = await self.get(PODS, name)
            running = {"running": {"startedAt": timestamp()}}
            containers = [container_status(c["name"], running) for c in pod["spec"]["containers"]]
            await self.set_pod_status(
                name, phase="Running", startTime=timestamp(), containerStatuses=containers
            )

    async def run_job(self, spec, pods):
        """Submit a job and bring it to Running."""
        await self.submit(spec)
        made = await self.pods(pods)
        await self.run_pods(*made)
        await self.status(phase="Running")
        return made

    async def exit(self, name, code, message=""):
        pod = await self.get(PODS, name)
        ended = [
            container_status(c["name"], exited(code, message)) for c in pod["spec"]["containers"]
        ]
        await self.set_pod_status(
            name, phase="Failed" if code else "Succeeded", containerStatuses=ended
        )

    async def obey(self, *names):
        """Wait until these pods are told to stop, and end them as a kubelet would."""
        for name in names:

            async def told(name=name):
                pod = await self.get(PODS, name)
                return pod["spec"].get("activeDeadlineSeconds") == 1 and pod

            told.__doc__ = f"{name} is told to stop"
            containers = (await eventually(told))["spec"]["containers"]
            ended = [container_status(c["name"], exited(143)) for c in containers]
            await self.set_pod_status(
                name, phase="Failed", reason="DeadlineExceeded", containerStatuses=ended
            )


def exited(code, message=""):
    reason = "Error" if code else "Completed"
    detail = {"exitCode": code, "reason": reason, "message": message, "finishedAt": timestamp()}
    return {"terminated": detail}


def container_status(name, state):
    ready = "running" in state
    return {
        "name": name,
        "state": state,
        "ready": ready,
        "restartCount": 0,
        "image": "",
        "imageID": "",
    }


@asynccontextmanager
async def open_stage(cluster, namespace, folder, resource=GPUJOBS):
    with Proxy(cluster.kubeconfig, folder) as proxy:
        async with connect(kubeconfig=cluster.kubeconfig) as client:
            stage = Stage(client, proxy, namespace, resource)
            try:
                yield stage
            finally:
                await stage.stop_controller()
