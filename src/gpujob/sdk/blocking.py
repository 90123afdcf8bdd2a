"""The client for code that does not await: `AsyncClient`, on an event loop of its own."""

import builtins
import functools
import os
import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, overload

from gpujob.api.types.resource import GpuJob
from gpujob.sdk.client import AsyncClient
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import JobRef, Selector
from gpujob.sdk.worker import Worker

if TYPE_CHECKING:
    from gpujob.sdk.blocking_view import LiveView

P = ParamSpec("P")
T = TypeVar("T")


class _Pool:
    """One client's workers in one process.

    Most calls share one. A call that runs the user's code, such as a callback, has a worker to
    itself, so that this code may block, and may use the client from any thread.
    """

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        self._shared: Worker | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def shared(self) -> Worker:
        with self._lock:
            self._shared = self._shared or self._new()
            return self._shared

    @contextmanager
    def own(self) -> Iterator[Worker]:
        with self._lock:
            worker = self._idle.pop() if self._idle else self._new()
        try:
            yield worker
        finally:
            self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._all:  # All stop first, as one's callback may be waiting for another.
            worker.stop()
        for worker in self._all:
            worker.join()

    def _new(self) -> Worker:
        if self._is_closed:
            raise JobError("the client is closed")
        self._all.append(Worker(self._client._for_another_loop()))
        return self._all[-1]


def _close(pools: dict[int, _Pool]) -> None:
    if pool := pools.get(os.getpid()):  # A forked child leaves its parent's alone.
        pool.close()


def _is_users_code(argument: object) -> bool:
    return callable(argument) or isinstance(argument, Iterator | AsyncIterable)


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[Client, P], T]":
    """Turn a coroutine method of `AsyncClient` into a method that waits for its result."""

    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._worker_for(*args, *kwargs.values()) as worker:
            return worker.call(method(worker.client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> "Callable[Concatenate[Client, P], Generator[T]]":
    """Turn a method of `AsyncClient` that streams into one that returns a plain generator."""

    @functools.wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        def items(client: Client, stream: AsyncGenerator[T]) -> Generator[T]:
            yield from worker.iterate(stream)  # Holding `client` keeps it open meanwhile.

        worker = self._pool.shared()
        return items(self, method(worker.client, *args, **kwargs))  # A wrong argument raises here.

    return iterate


def _entering(
    method: Callable[Concatenate[AsyncClient, P], AbstractAsyncContextManager[T]],
) -> "Callable[Concatenate[Client, P], AbstractContextManager[T]]":
    """Turn a method of `AsyncClient` for `async with` into one for `with`."""

    @contextmanager
    @functools.wraps(method)
    def enter(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        worker = self._pool.shared()
        with _entered(worker, method(worker.client, *args, **kwargs)) as value:
            yield value

    return enter


@contextmanager
def _entered(worker: Worker, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    stack = AsyncExitStack()
    try:
        yield worker.call(stack.enter_async_context(manager))
    finally:
        if not worker.refusal:  # As in a forked child, whose parent still uses it.
            worker.call(stack.aclose())


class Client:
    """The jobs of the cluster that kubectl would use.

    Use it in a `with` block, or keep it: it closes when it is dropped. It can be called from any
    thread, from its own callbacks, in a forked child and from `atexit`.
    """

    def __init__(
        self,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._client = AsyncClient(kubeconfig=kubeconfig, context=context, namespace=namespace)
        self._pools: dict[int, _Pool] = {}  # By process, since no thread survives a fork.
        # It stays open at exit, when the user's own exit handlers may need it.
        weakref.finalize(self, _close, self._pools).atexit = False
        self._is_closed = False

    @property
    def namespace(self) -> str:
        return self._client.namespace

    def __repr__(self) -> str:
        return f"<gpujob.Client for the namespace {self.namespace}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        _close(self._pools)

    @property
    def _pool(self) -> _Pool:
        if self._is_closed:
            raise JobError("the client is closed")
        return self._pools.setdefault(os.getpid(), _Pool(self._client))

    @contextmanager
    def _worker_for(self, *arguments: object) -> Iterator[Worker]:
        pool = self._pool
        # A logging or warning handler may call the client on the shared worker's thread.
        if any(map(_is_users_code, arguments)) or pool.shared().is_this_thread:
            with pool.own() as worker:
                yield worker
        else:
            yield pool.shared()

    @contextmanager
    @functools.wraps(AsyncClient.live, assigned=["__doc__"])
    def live(
        self, selector: Selector = None, *, all_namespaces: bool = False
    ) -> "Iterator[LiveView]":
        from gpujob.sdk.blocking_view import LiveView

        worker = self._pool.shared()
        with _entered(worker, worker.client.live(selector, all_namespaces=all_namespaces)) as view:
            yield LiveView(worker, view)

    @overload
    def wait(self, job: JobRef, *, until: str = ..., timeout: float | None = ...) -> GpuJob: ...
    @overload
    def wait(
        self, job: builtins.list[Any], *, until: str = ..., timeout: float | None = ...
    ) -> builtins.list[GpuJob]: ...
    @functools.wraps(AsyncClient.wait)
    def wait(self, job: Any, **options: Any) -> Any:
        with self._worker_for(job) as worker:
            return worker.call(worker.client.wait(job, **options))

    # Assigned one by one, so that a type checker sees each signature.
    submit = _blocking(AsyncClient.submit)
    submit_all = _blocking(AsyncClient.submit_all)
    image_of = _blocking(AsyncClient.image_of)
    rerun = _blocking(AsyncClient.rerun)
    dev = _blocking(AsyncClient.dev)
    sync = _entering(AsyncClient.sync)
    result = _blocking(AsyncClient.result)
    get = _blocking(AsyncClient.get)
    list = _blocking(AsyncClient.list)
    list_documents = _blocking(AsyncClient.list_documents)
    documents_in_parts = _iterating(AsyncClient.documents_in_parts)
    failures = _blocking(AsyncClient.failures)
    watch = _iterating(AsyncClient.watch)
    watch_all = _iterating(AsyncClient.watch_all)
    wait_all = _iterating(AsyncClient.wait_all)
    logs = _iterating(AsyncClient.logs)
    logs_all = _iterating(AsyncClient.logs_all)

    why = _blocking(AsyncClient.why)
    describe = _blocking(AsyncClient.describe)
    describe_all = _iterating(AsyncClient.describe_all)
    summaries = _blocking(AsyncClient.summaries)
    summaries_in_parts = _iterating(AsyncClient.summaries_in_parts)
    top = _iterating(AsyncClient.top)
    ui = _entering(AsyncClient.ui)
    usage = _blocking(AsyncClient.usage)
    progress = _blocking(AsyncClient.progress)
    doctor = _blocking(AsyncClient.doctor)

    exec = _blocking(AsyncClient.exec)
    exec_all = _blocking(AsyncClient.exec_all)
    breakpoints = _blocking(AsyncClient.breakpoints)
    attach = _blocking(AsyncClient.attach)
    attach_all = _blocking(AsyncClient.attach_all)
    stacks = _blocking(AsyncClient.stacks)
    profile = _blocking(AsyncClient.profile)
    port_forward = _entering(AsyncClient.port_forward)
    ssh = _blocking(AsyncClient.ssh)
    ssh_config = _blocking(AsyncClient.ssh_config)
    ssh_stdio = _blocking(AsyncClient.ssh_stdio)
    cp = _blocking(AsyncClient.cp)
    outputs = _blocking(AsyncClient.outputs)
    read_output = _iterating(AsyncClient.read_output)

    suspend = _blocking(AsyncClient.suspend)
    resume = _blocking(AsyncClient.resume)
    restart = _blocking(AsyncClient.restart)
    terminate = _blocking(AsyncClient.terminate)
    complete = _blocking(AsyncClient.complete)
    scale = _blocking(AsyncClient.scale)
    update = _blocking(AsyncClient.update)
    delete = _blocking(AsyncClient.delete)
    volume_create = _blocking(AsyncClient.volume_create)
    volume_list = _blocking(AsyncClient.volume_list)
    volume_delete = _blocking(AsyncClient.volume_delete)
    install = _blocking(AsyncClient.install)
