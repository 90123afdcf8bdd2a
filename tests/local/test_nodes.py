"""What the nodes offer the scheduler, and what the cluster offers other users."""

import http.client
import json
import ssl
import stat

import pytest

from gpujob.api.validation.crd import crd
from gpujob.kube import CRDS, NODES, Resource
from gpujob.local import folders
from gpujob.local.crd_record import crd_record
from gpujob.local.linux import descendants
from gpujob.local.node.plain.addresses import BLOCK_PORT, PORTS
from tests.local.support import eventually, listening_addresses, sh
from tests.support.namespaces import has_sandboxes

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")


def gpus(count):
    return {"limits": {"nvidia.com/gpu": count}}


async def test_the_api_server_finds_nothing_to_change_in_the_crd_that_was_put_in_etcd(pods):
    written = json.loads(crd_record(crd())[1])
    served = await pods.client.get(CRDS, written["metadata"]["name"])
    assert served["status"] == written["status"]
    assert served["spec"]["versions"] == written["spec"]["versions"]


async def test_nodes_are_ready_and_hold_leases(pods):
    nodes = (await pods.client.list(NODES)).items
    assert [node["metadata"]["name"] for node in nodes] == ["local-0", "local-1"]
    for node in nodes:
        assert node["status"]["allocatable"]["nvidia.com/gpu"] == "2"
        assert [(c["type"], c["status"]) for c in node["status"]["conditions"]] == [
            ("Ready", "True")
        ]
        assert "taints" not in node["spec"]

    async def both_hold_leases():
        return len((await pods.client.list(LEASES, namespace="kube-node-lease")).items) == 2

    await eventually(both_hold_leases)


async def test_a_manifest_for_a_large_machine_runs(pods):
    resources = {"limits": {"cpu": 224, "memory": "2Ti", "ephemeral-storage": "30Ti"}}
    assert await pods.output("a", sh("echo ran", resources=resources)) == ["ran"]


async def test_gpus_are_counted_exactly(pods):
    for name in "a", "b":
        await pods.create(name, sh("sleep 1000", resources=gpus(2)))
        await pods.ready(name)
    await pods.create("c", sh('echo "[$CUDA_VISIBLE_DEVICES]"', resources=gpus(1)))
    await pods.until("c", lambda pod: "Insufficient nvidia.com/gpu" in str(pod["status"]))
    await pods.delete("a")
    await pods.ended("c")
    assert await pods.logs("c") == "[]\n"


async def test_a_pod_that_bypasses_the_scheduler_cannot_take_more_gpus_than_exist(pods):
    await pods.create("a", sh("true", resources=gpus(3)), nodeName="local-0")
    assert (await pods.ended("a"))["status"]["reason"] == "OutOfnvidia.com/gpu"


def test_only_loopback_is_served_and_only_with_the_users_certificate(local_cluster):
    folder = local_cluster.kubeconfig.parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (folder / "etcd:0").is_socket()

    daemon = folders.daemon_of(folder)
    addresses = listening_addresses([daemon, *descendants(daemon)])
    if not has_sandboxes():  # Sockets that only reserve an address or a port for plain pods.
        addresses = {each for each in addresses if each[1] not in (BLOCK_PORT, *PORTS)}
    assert [address for address, _ in addresses] == ["127.0.0.1"] * 2
    query = "jsonpath={.status.daemonEndpoints.kubeletEndpoint.Port}"
    log_port = int(local_cluster.kubectl("get", "node", "local-0", "-o", query).stdout)
    (api_port,) = {port for _, port in addresses} - {log_port}

    def status_without_credentials(port):
        context = ssl.create_default_context(cafile=folder / "pki" / "ca.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        try:
            connection.request("GET", "/version")
            return connection.getresponse().status
        finally:
            connection.close()

    assert status_without_credentials(api_port) == 401
    with pytest.raises((ssl.SSLError, ConnectionError)):
        status_without_credentials(log_port)
