"""GPUs that no node lists, served by a DeviceClass as nvidia.com/gpu, under the real scheduler."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from gpujob import controller
from gpujob.api.validation.crd import crd
from gpujob.install import permissions
from gpujob.kube import PODS, connect
from gpujob.lifecycle import Timings
from gpujob.local.control_plane import ControlPlane
from gpujob.sdk.client import AsyncClient
from tests.support.cluster import Cluster
from tests.support.commands import User, documents
from tests.support.devices import device_class, request, resource_slice, template
from tests.support.specs import short
from tests.support.stage import GPUJOBS, Stage, eventually

pytestmark = pytest.mark.slow

ON_B = {"node": "b"}
GATE = "--feature-gates=DRAExtendedResource=true"
QUICK = Timings(gang_grace=timedelta(seconds=0.1), first_backoff=timedelta(seconds=0.1))


class WithExtendedResources(ControlPlane):
    def _start(self, name, *flags):
        super()._start(name, *flags, *[GATE] * (name != "etcd"))


@pytest.fixture
def user(programs, tmp_path):
    """On 2 nodes of 2 GPUs, with no kubelet. The user `controller` has only its own rights."""
    with WithExtendedResources(programs, tmp_path) as plane:
        plane.start_api_server()
        plane.store_crd(crd())
        plane.wait_for_api_server()
        cluster = Cluster(plane.kubeconfig)
        plane.start_scheduler()
        plane.start_controller_manager(["resourceclaim-controller", "garbage-collector-controller"])
        tables = permissions.NAMESPACED, permissions.CLUSTER_SCOPED
        features = permissions.features(["gpujob"], "auto")
        rules = [rule for table in tables for name in features for rule in table.get(name, ())]
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
        objects = [role | {"metadata": {"name": "own"}}, *(resource_slice(n, 2) for n in "ab")]
        objects.append(device_class(extendedResourceName="nvidia.com/gpu"))
        cluster.kubectl("create", "-f-", stdin=documents(*objects))
        cluster.kubectl(
            "create", "clusterrolebinding", "own", "--clusterrole=own", "--user=controller"
        )
        for name in "ab":
            status = {
                "capacity": {"pods": "9"},
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            cluster.create(
                "/api/v1/nodes",
                {"metadata": {"name": name, "labels": {"node": name}}, "status": status},
            )
        yield User(cluster, tmp_path)


async def test_two_gangs_do_not_block_each_other_and_each_gpu_counts_once(user):
    user.create(template("one", request(1)))
    restricted = user.through(user.cluster.kubeconfig, user="controller")
    async with (
        connect(kubeconfig=restricted) as own,
        AsyncClient(kubeconfig=user.kubeconfig) as client,
        client.live() as view,
    ):
        stage = Stage(client.kube, None, user.namespace)

        async def placed():
            """Pods on nodes, by job. Those that were given back are ended, as by a kubelet."""
            found = Counter()
            for name, pod in (await stage.all(PODS)).items():
                if "deletionTimestamp" in pod["metadata"]:
                    await stage.delete(PODS, name, grace_seconds=0)
                elif "nodeName" in pod["spec"]:
                    found[name.partition("-")[0]] += 1
            return found

        async def comes_to(**expected):
            async def is_so():
                return await placed() == expected

            await eventually(is_so)

        async def has_whole(job):
            return (await placed())[job] == 3

        async def is_counted_once():
            nodes = (await view.overview()).nodes
            return [(node.gpus, node.used) for node in nodes] == [(2, 2)] * 2

        serving = asyncio.create_task(controller.run(own, timings=QUICK))
        try:
            # The younger gang claims half of the GPUs, and so keeps the older from its third.
            await stage.submit(short(3, 1, suspend=True), "older")
            claims = [{"name": "gpu", "resourceClaimTemplateName": "one"}]
            await stage.submit(short(3, resourceClaims=claims, nodeSelector=ON_B), "younger")
            await comes_to(younger=2)
            await stage.edit("older", suspend=False)
            await eventually(lambda: has_whole("older"))
            assert (await stage.status("younger", gpus=3))["givenBack"]["count"] > 0

            await stage.delete(GPUJOBS, "younger")
            await stage.submit(short(1, resourceClaims=claims), "last")
            await comes_to(older=3, last=1)
            await eventually(is_counted_once)
            [gpus] = (check for check in await client.doctor() if check.name == "GPUs")
            assert gpus.summary == "4 GPUs: 2 nodes of 2."
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
