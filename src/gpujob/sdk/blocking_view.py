"""The live view for code that does not await. It is apart, since it imports every report."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpujob.sdk.insight.view import AsyncLiveView
from gpujob.sdk.worker import Worker

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncLiveView, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[LiveView, P], T]":
    @functools.wraps(method)
    def call(self: "LiveView", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._worker.call(method(self._view, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncLiveView, P], AsyncGenerator[T]],
) -> "Callable[Concatenate[LiveView, P], Generator[T]]":
    @functools.wraps(method)
    def iterate(self: "LiveView", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        return self._worker.iterate(method(self._view, *args, **kwargs))

    return iterate


class LiveView:
    """`AsyncLiveView` for code that does not await: `with client.live() as view`."""

    def __init__(self, worker: Worker, view: AsyncLiveView) -> None:
        self._worker = worker
        self._view = view

    @property
    def outage(self) -> str:
        return self._view.outage

    changes = _iterating(AsyncLiveView.changes)
    summaries = _blocking(AsyncLiveView.summaries)
    get = _blocking(AsyncLiveView.get)
    overview = _blocking(AsyncLiveView.overview)
    why = _blocking(AsyncLiveView.why)
    describe = _blocking(AsyncLiveView.describe)
    usage = _blocking(AsyncLiveView.usage)
    progress = _blocking(AsyncLiveView.progress)
    follow = _iterating(AsyncLiveView.follow)
