"""CRDs in place of other schedulers', on a control plane that no other test sees."""

import json
from contextlib import contextmanager

from gpujob.api.validation.crd import crd
from gpujob.kube import NODES, Resource
from gpujob.local.control_plane import ControlPlane
from gpujob.local.programs import ensure_programs
from tests.support.cluster import Cluster
from tests.support.stage import eventually
from tests.support.stand_in_crd import stand_in

VOLCANO = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
COSCHEDULING = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
KAI = Resource("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
KUEUE = Resource("kueue.x-k8s.io/v1beta2", "Workload", "workloads")


def native(kind, version):
    return Resource(f"scheduling.k8s.io/{version}", kind, f"{kind.lower()}s")


def install(cluster, *definitions):
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": definitions})
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", stdin=items)


async def served(client, *resources):
    """Wait until discovery lists these kinds, as it does a moment after their CRDs are made."""
    for resource in resources:
        await eventually(lambda r=resource: client.resource_for(r.api_version, r.kind))


class _OpenToStandIns(ControlPlane):
    """The built-in group would answer 404 for CRDs in scheduling.k8s.io."""

    def _start(self, name, *flags):
        if name == "kube-apiserver":
            flags += (
                "--runtime-config=scheduling.k8s.io/v1=false",
                "--disable-admission-plugins=Priority",
            )
        super()._start(name, *flags)


@contextmanager
def own_cluster(folder, *resources, native_api=False, scheduler=False):
    with (_OpenToStandIns if native_api else ControlPlane)(ensure_programs(), folder) as plane:
        plane.start_api_server()
        for definition in crd(), *map(stand_in, resources):
            plane.store_crd(definition)
        plane.wait_for_api_server()
        if scheduler:
            plane.start_scheduler()
        yield Cluster(plane.kubeconfig)


async def add_node(stage, name, gpus, labels=None):
    """A ready node that a real scheduler will use, though no kubelet is behind it."""
    ready = [{"type": "Ready", "status": "True"}]
    status = {"allocatable": {"nvidia.com/gpu": gpus, "pods": 99}, "conditions": ready}
    await stage.create(NODES, {"metadata": {"name": name, "labels": labels}, "status": status})
    await stage.patch(NODES, name, {"spec": {"taints": None}})


async def only(stage, resource, where=lambda item: True):
    """Wait until the namespace has one such object, and it passes `where`."""

    async def there():
        items = list((await stage.all(resource)).values())
        return len(items) == 1 and where(items[0]) and items[0]

    there.__doc__ = f"one suitable {resource.kind}"
    return await eventually(there)


async def gone(stage, resource):
    async def empty():
        return not await stage.all(resource)

    empty.__doc__ = f"no {resource.kind}"
    assert await eventually(empty)


def condition(status, kind):
    return next((c for c in status.get("conditions", ()) if c["type"] == kind), None)
