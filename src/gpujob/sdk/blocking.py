"""The client for code that does not await: `AsyncClient`, on an event loop of its own."""

import asyncio
import builtins
import functools
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from gpujob.api.types.resource import GpuJob
from gpujob.sdk.client import AsyncClient, JobRef
from gpujob.sdk.errors import JobError
from gpujob.sdk.warn import on_behalf_of_the_caller

P = ParamSpec("P")
T = TypeVar("T")


class _Worker:
    """Runs coroutines on another thread, since a notebook already has a loop running on ours."""

    def __init__(self, client: AsyncClient) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[client], name="gpujob", daemon=True)
        self._thread.start()
        self.is_closed = False

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        if self.is_closed:
            work.close()
            raise JobError("the client is closed")
        with on_behalf_of_the_caller():
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the work must not carry on unseen.

    def iterate(self, stream: AsyncGenerator[T]) -> Generator[T]:
        """If the caller stops early, the loop closes the stream as soon as it is dropped."""
        while step := self.call(_step(stream)):
            yield step[0]

    def close(self) -> None:
        self.is_closed = True
        self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # Any thread may collect garbage.
            self._thread.join()

    def _run(self, client: AsyncClient) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(_cancel_others())
            runner.run(client.close())


async def _step(stream: AsyncGenerator[T]) -> tuple[T] | None:
    async for item in stream:
        return (item,)
    return None


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[Client, P], T]":
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._worker.call(method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> "Callable[Concatenate[Client, P], Generator[T]]":
    @functools.wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        def items(stream: AsyncGenerator[T]) -> Generator[T]:  # It keeps the client open.
            yield from self._worker.iterate(stream)

        return items(method(self._client, *args, **kwargs))  # A wrong argument raises here.

    return iterate


def _entering(
    method: Callable[Concatenate[AsyncClient, P], AbstractAsyncContextManager[T]],
) -> "Callable[Concatenate[Client, P], AbstractContextManager[T]]":
    @contextmanager
    @functools.wraps(method)
    def enter(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        stack = AsyncExitStack()
        try:
            manager = method(self._client, *args, **kwargs)
            yield self._worker.call(stack.enter_async_context(manager))
        finally:
            self._worker.call(stack.aclose())

    return enter


class Client:
    """The jobs of the cluster that kubectl would use. Any thread may call it.

    Use it in a `with` block, or keep it: it closes when it is dropped.
    """

    def __init__(
        self,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._client = AsyncClient(kubeconfig=kubeconfig, context=context, namespace=namespace)
        self._worker = _Worker(self._client)
        self._close = weakref.finalize(self, self._worker.close)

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
        self._close()

    @overload
    def wait(self, job: JobRef, *, until: str = ..., timeout: float | None = ...) -> GpuJob: ...
    @overload
    def wait(
        self, job: builtins.list[Any], *, until: str = ..., timeout: float | None = ...
    ) -> builtins.list[GpuJob]: ...
    @functools.wraps(AsyncClient.wait)
    def wait(self, job: Any, **options: Any) -> Any:
        return self._worker.call(self._client.wait(job, **options))

    # Assigned one by one, so that a type checker sees each signature.
    submit = _blocking(AsyncClient.submit)
    submit_all = _blocking(AsyncClient.submit_all)
    rerun = _blocking(AsyncClient.rerun)
    result = _blocking(AsyncClient.result)
    get = _blocking(AsyncClient.get)
    list = _blocking(AsyncClient.list)
    list_documents = _blocking(AsyncClient.list_documents)
    failures = _blocking(AsyncClient.failures)
    watch = _iterating(AsyncClient.watch)
    watch_all = _iterating(AsyncClient.watch_all)
    logs = _iterating(AsyncClient.logs)

    why = _blocking(AsyncClient.why)
    describe = _blocking(AsyncClient.describe)
    summaries = _blocking(AsyncClient.summaries)
    top = _iterating(AsyncClient.top)
    usage = _blocking(AsyncClient.usage)
    progress = _blocking(AsyncClient.progress)
    doctor = _blocking(AsyncClient.doctor)

    exec = _blocking(AsyncClient.exec)
    exec_all = _blocking(AsyncClient.exec_all)
    stacks = _blocking(AsyncClient.stacks)
    port_forward = _entering(AsyncClient.port_forward)
    cp = _blocking(AsyncClient.cp)

    suspend = _blocking(AsyncClient.suspend)
    resume = _blocking(AsyncClient.resume)
    restart = _blocking(AsyncClient.restart)
    terminate = _blocking(AsyncClient.terminate)
    complete = _blocking(AsyncClient.complete)
    scale = _blocking(AsyncClient.scale)
    update = _blocking(AsyncClient.update)
    delete = _blocking(AsyncClient.delete)
    install = _blocking(AsyncClient.install)
