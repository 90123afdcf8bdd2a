"""Records, ways to wait, and a loop on virtual time."""

import asyncio
import functools
import selectors
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import msgspec

from gpujob.kube import SECRETS
from gpujob.runtime import Key, Owner, Watcher


@dataclass(frozen=True)
class Item:
    namespace: str = "default"
    name: str = "a"
    uid: str = ""
    resource_version: str = ""
    colour: str = ""
    owner: Owner | None = None


def decode(data):
    metadata = msgspec.json.decode(data)["metadata"]
    colour = metadata.get("labels", {}).get("colour", "")
    if colour == "unreadable":
        raise ValueError("no such colour")
    identity = (metadata[field] for field in ("namespace", "name", "uid", "resourceVersion"))
    return Item(*identity, colour)


class Items:
    """Secrets in one namespace, since a new one holds none. Only watchers go through the proxy."""

    def __init__(self, direct, proxied, namespace):
        self._direct = direct
        self._proxied = proxied
        self._namespace = namespace

    def key(self, name):
        return Key(self._namespace, name)

    def watcher(self, resource=SECRETS, **options):
        return Watcher(self._proxied, resource, decode, namespace=self._namespace, **options)

    async def put(self, name, colour="", resource=SECRETS):
        metadata = {"namespace": self._namespace, "name": name, "labels": {"colour": colour}}
        body = {"apiVersion": "v1", "kind": resource.kind, "metadata": metadata}
        reply = await self._direct.apply(resource, body, field_manager="test", into=msgspec.Raw)
        return None if colour == "unreadable" else decode(reply)

    async def delete(self, name):
        await self._direct.delete(SECRETS, name, namespace=self._namespace)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def take(queue, count):
    async with asyncio.timeout(30):
        return [await queue.get() for _ in range(count)]


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


class _SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return super().select(0)


def on_virtual_time(test):
    """Run an async test on a loop whose clock starts at 0 and jumps to each next timer."""

    def new_loop():
        selector = _SkippingSelector()
        loop = asyncio.SelectorEventLoop(selector)
        loop.time = lambda: selector.now
        return loop

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()
