"""Fenced writes, and what observers hear."""

import asyncio
import math

import pytest
from aiohttp import web

from gpujob.kube import CRDS, PODS, Fence, Fenced, NotFound, connect, transport
from tests.runtime.helpers import now, until

POD = {"metadata": {"name": "a"}}
WRITES = {
    "create": lambda client: client.create(PODS, POD),
    "replace": lambda client: client.replace(PODS, POD),
    "patch": lambda client: client.patch(PODS, "a", {}),
    "apply": lambda client: client.apply(PODS, POD, field_manager="test"),
    "delete": lambda client: client.delete(PODS, "a"),
}


class Server:
    """Notes each request that arrives whole, and answers when told to."""

    def __init__(self):
        self.methods = []
        self.status = 200
        self.may_answer = asyncio.Event()

    async def handle(self, request):
        await request.read()
        self.methods.append(request.method)
        await self.may_answer.wait()
        return web.json_response({}, status=self.status, headers={"Retry-After": "0"})


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def fence():
    return Fence(math.inf)


@pytest.fixture
async def fenced(serve, kubeconfig, server, fence):
    path = kubeconfig(await serve(server.handle))
    async with connect(kubeconfig=path) as parent, parent.fork(fence=fence) as client:
        yield client


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_deadline_that_passes_during_the_wait_for_a_connection_stops_the_write(
    fenced, fence, server, write, monkeypatch
):
    monkeypatch.setattr(transport, "_CONNECTIONS", 1)
    first = asyncio.create_task(fenced.get(PODS, "a"))
    await until(lambda: server.methods)
    queued = asyncio.create_task(write(fenced))
    await until(lambda: fence._under_way)
    fence.deadline = now()
    server.may_answer.set()
    await first
    with pytest.raises(Fenced):
        await queued
    await fenced.get(PODS, "a")
    assert server.methods == ["GET", "GET"]


async def test_a_retry_is_fenced_too(fenced, fence, server):
    server.status = 429
    write = asyncio.create_task(fenced.create(PODS, POD))
    await until(lambda: server.methods)
    fence.close()
    server.may_answer.set()
    with pytest.raises(Fenced):
        await write
    assert server.methods == ["POST"]


async def test_a_fork_cannot_escape_the_fence(fenced, fence):
    fence.close()
    async with fenced.fork() as fork:
        with pytest.raises(Fenced):
            await fork.create(PODS, POD)


@pytest.mark.parametrize(("status", "settled"), [(200, True), (409, True), (504, False)])
async def test_a_cancelled_write_is_seen_through(fenced, fence, server, status, settled):
    write = asyncio.create_task(fenced.create(PODS, POD))
    await until(lambda: server.methods)
    fence.close()
    write.cancel()
    server.status = status
    server.may_answer.set()
    assert await fence.settled(30) is settled


async def test_a_write_with_no_answer_is_not_settled(fenced, fence, server):
    write = asyncio.create_task(fenced.create(PODS, POD))
    await until(lambda: server.methods)
    fence.close()
    write.cancel()
    assert not await fence.settled(0)


async def test_an_observer_hears_of_requests_in_the_words_of_rbac(client, namespace):
    heard = []
    client.observe(heard.append)
    listing = await client.list(PODS, namespace=namespace)
    namespaces = await client.resource_for("v1", "Namespace")
    async with client.fork() as fork:
        await fork.get(namespaces, namespace)
    for call in (anext(client.logs("a", namespace=namespace)), client.delete(CRDS, "a")):
        with pytest.raises(NotFound):
            await call
    version = listing.resource_version
    watch = client.watch(PODS, namespace=namespace, resource_version=version, timeout_seconds=1)
    assert [event async for event in watch] == []
    assert [(exchange.verb, exchange.resource, exchange.status) for exchange in heard] == [
        ("list", "pods", 200),
        ("get", "", 200),
        ("get", "namespaces", 200),
        ("get", "pods/log", 404),
        ("delete", "customresourcedefinitions", 404),
        ("watch", "pods", 200),
    ]
