"""The verbs, against a real API server."""

from contextlib import aclosing
from datetime import datetime

import msgspec
import pytest
from aiohttp import web

from gpujob.kube import (
    CONFIG_MAPS,
    CRDS,
    NODES,
    PODS,
    SECRETS,
    AlreadyExists,
    Conflict,
    Gone,
    Invalid,
    KubeError,
    NotFound,
    Resource,
    Unreachable,
    connect,
)
from tests.support.proxy import Proxy


@pytest.fixture
def client(client, namespace):
    client.namespace = namespace
    return client


def config_map(name="a", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def pod(**spec):
    containers = [{"name": "main", "image": "none"}]
    return {"metadata": {"name": "a"}, "spec": {"containers": containers, **spec}}


async def test_an_object_is_created_once_read_and_deleted(client):
    await client.create(CONFIG_MAPS, config_map(), dry_run=True)
    created = await client.create(CONFIG_MAPS, config_map(x="1"), field_manager="me")
    assert created["metadata"]["managedFields"][0]["manager"] == "me"
    assert await client.get(CONFIG_MAPS, "a") == created
    with pytest.raises(AlreadyExists):
        await client.create(CONFIG_MAPS, config_map())
    await client.delete(CONFIG_MAPS, "a")
    with pytest.raises(NotFound, match='configmaps "a" not found'):
        await client.get(CONFIG_MAPS, "a")


async def test_structs_are_sent_and_received_and_the_body_names_the_namespace(client, namespace):
    class Metadata(msgspec.Struct):
        namespace: str
        name: str

    class Slim(msgspec.Struct):
        metadata: Metadata

    client.namespace = "elsewhere"
    sent = Slim(Metadata(namespace, "a"))
    assert await client.create(SECRETS, sent, into=Slim) == sent
    assert await client.replace(SECRETS, sent, into=Slim) == sent
    assert (await client.list(SECRETS, namespace=namespace, into=Slim)).items == [sent]
    with pytest.raises(KubeError, match="not what was expected"):
        await client.get(SECRETS, "a", namespace=namespace, into=Metadata)


async def test_pages_are_one_snapshot(client, namespace):
    for name in "abc":
        await client.create(CONFIG_MAPS, config_map(name))
    pages = client.pages(CONFIG_MAPS, namespace=namespace, page_size=2)
    first = await anext(pages)
    await client.delete(CONFIG_MAPS, "c")
    (second,) = [page async for page in pages]
    assert [item["metadata"]["name"] for item in first.items + second.items] == ["a", "b", "c"]
    assert first.resource_version == second.resource_version


async def test_a_list_spans_namespaces_and_honours_selectors(client, namespace):
    for name, labels in [("a", {namespace: "x"}), ("b", {namespace: "x"}), ("c", {})]:
        await client.create(SECRETS, {"metadata": {"name": name, "labels": labels}})
    client.namespace = "elsewhere"
    listing = await client.list(
        SECRETS, label_selector=f"{namespace} in (x, y)", field_selector="metadata.name!=a"
    )
    assert [item["metadata"]["name"] for item in listing.items] == ["b"]


async def test_a_stale_replace_is_a_conflict(client):
    created = await client.create(CONFIG_MAPS, config_map())
    await client.replace(CONFIG_MAPS, {**created, "data": {"by": "first"}})
    with pytest.raises(Conflict) as refusal:
        await client.replace(CONFIG_MAPS, {**created, "data": {"by": "second"}})
    assert (type(refusal.value), refusal.value.status) == (Conflict, 409)


async def test_merge_json_and_strategic_patches_each_apply(client):
    await client.create(CONFIG_MAPS, config_map(x="1", y="2"))
    merged = await client.patch(CONFIG_MAPS, "a", {"data": {"x": None}})
    assert merged["data"] == {"y": "2"}
    move = [{"op": "move", "from": "/data/y", "path": "/data/z"}]
    assert (await client.patch(CONFIG_MAPS, "a", move, strategy="json"))["data"] == {"z": "2"}
    swap = {"data": {"$patch": "replace", "w": "3"}}
    assert (await client.patch(CONFIG_MAPS, "a", swap, strategy="strategic"))["data"] == {"w": "3"}


async def test_apply_takes_another_managers_field_only_by_force(client):
    await client.apply(CONFIG_MAPS, config_map(x="1"), field_manager="first")
    with pytest.raises(Conflict) as refusal:
        await client.apply(CONFIG_MAPS, config_map(x="2"), field_manager="second")
    assert [cause.field for cause in refusal.value.causes] == [".data.x"]
    forced = await client.apply(CONFIG_MAPS, config_map(x="2"), field_manager="second", force=True)
    assert forced["data"] == {"x": "2"}


async def test_status_is_written_through_its_subresource(client):
    created = await client.create(PODS, pod())
    created["status"]["message"] = "replaced"
    replaced = await client.replace(PODS, created, subresource="status")
    patched = await client.patch(PODS, "a", {"status": {"reason": "Why"}}, subresource="status")
    assert (replaced["status"]["message"], patched["status"]["reason"]) == ("replaced", "Why")


async def test_delete_honours_preconditions_and_grace(client):
    metadata = (await client.create(PODS, pod(nodeName="absent")))["metadata"]
    for precondition in ({"uid": "another"}, {"resource_version": "1"}):
        with pytest.raises(Conflict):
            await client.delete(PODS, "a", **precondition)
    terminating = await client.delete(PODS, "a", uid=metadata["uid"], grace_seconds=77)
    assert terminating["metadata"]["deletionGracePeriodSeconds"] == 77

    # A controller waits for this version, so it must be that of the deletion itself.
    last = (await client.delete(PODS, "a", grace_seconds=0))["metadata"]["resourceVersion"]
    watch = client.watch(
        PODS, namespace=client.namespace, resource_version=metadata["resourceVersion"]
    )
    async with aclosing(watch):
        deletion = await anext(event async for event in watch if event.type == "DELETED")
    assert deletion.object["metadata"]["resourceVersion"] == last


async def test_an_invalid_object_is_refused_with_the_field(client):
    with pytest.raises(Invalid) as refusal:
        await client.create(PODS, pod(restartPolicy="Sometimes"))
    assert [cause.field for cause in refusal.value.causes] == ["spec.restartPolicy"]


async def test_a_name_cannot_address_anything_else(client):
    await client.create(CONFIG_MAPS, config_map())
    for name in ("", ".", "..", "a/status"):
        with pytest.raises(KubeError, match="not a valid name"):
            await client.delete(CONFIG_MAPS, name)
    with pytest.raises(NotFound):
        await client.get(CONFIG_MAPS, "a?x=1")


async def test_a_watch_carries_large_objects(client, namespace):
    start = (await client.list(CONFIG_MAPS, namespace=namespace)).resource_version
    await client.create(CONFIG_MAPS, config_map(big="é\n" * 200_000))
    async with aclosing(
        client.watch(CONFIG_MAPS, namespace=namespace, resource_version=start)
    ) as watch:
        event = await anext(watch)
    assert (event.type, event.object["data"]) == ("ADDED", {"big": "é\n" * 200_000})


async def test_a_watch_from_a_forgotten_version_is_gone(client, control_plane, namespace):
    # The server's history of a new kind starts now.
    group = f"{namespace}.example.com"
    name, schema = f"things.{group}", {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    await client.create(CRDS, {"metadata": {"name": name}, "spec": spec})
    try:
        established = '{.status.conditions[?(@.type=="Established")].status}=True'
        control_plane.kubectl("wait", f"--for=jsonpath={established}", "crd", name)
        things = Resource(f"{group}/v1", "Thing", "things", namespaced=False)
        with pytest.raises(Gone, match="too old"):
            await anext(client.watch(things, resource_version="1", timeout_seconds=30))
    finally:
        await client.delete(CRDS, name)


async def test_kinds_are_discovered(client):
    assert await client.resource_for("v1", "Node") == NODES
    assert await client.resource_for("batch/v1", "Job") == Resource("batch/v1", "Job", "jobs")
    with pytest.raises(NotFound, match="no kind Absent"):
        await client.resource_for("v1", "Absent")
    with pytest.raises(NotFound, match="CRD installed"):
        await client.resource_for("example.com/v1", "Absent")


async def test_logs_come_from_the_node_with_every_option(client, control_plane, namespace, serve):
    async def kubelet(request):
        return web.json_response({"path": request.path, **request.query})

    pki = control_plane.kubeconfig.parent / "pki"
    cluster = await serve(kubelet, pki / "server.crt", pki / "server.key")
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": int(cluster["server"].split(":")[-1])}},
    }
    await client.create(PODS, pod(nodeName=namespace))
    await client.create(NODES, {"metadata": {"name": namespace}, "status": status})
    try:
        since = datetime.fromisoformat("2025-01-01T02:00:00+02:00")
        options = {"follow": True, "timestamps": True, "previous": True, "tail_lines": 0}
        logs = client.logs("a", container="main", since_time=since, **options)
        output = b"".join([chunk async for chunk in logs])
    finally:
        await client.delete(NODES, namespace)
    assert msgspec.json.decode(output) == {
        "path": f"/containerLogs/{namespace}/a/main",
        "follow": "true",
        "previous": "true",
        "sinceTime": "2025-01-01T00:00:00Z",
        "tailLines": "0",
        "timestamps": "true",
    }


async def test_a_write_whose_reply_is_lost_is_not_repeated(control_plane, namespace, tmp_path):
    with Proxy(control_plane.kubeconfig, tmp_path) as proxy:
        async with connect(kubeconfig=proxy.kubeconfig) as client:
            client.namespace = namespace
            for write in (
                lambda: client.create(CONFIG_MAPS, config_map()),
                lambda: client.replace(CONFIG_MAPS, config_map(x="1")),
                lambda: client.patch(CONFIG_MAPS, "a", config_map(x="2")),
                lambda: client.delete(CONFIG_MAPS, "a"),
            ):
                await client.list(SECRETS)  # aiohttp repeats requests on a reused connection.
                with proxy.lose_reply(), pytest.raises(Unreachable, match="connection broke"):
                    await write()
        writes = [(r.verb, r.status) for r in proxy.requests(resource="configmaps")]
    assert writes == [("create", 201), ("update", 200), ("patch", 200), ("delete", 200)]
