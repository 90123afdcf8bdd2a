"""One view of every informer that runs in a part of a program, however late it was started."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, Self

from gpujob.kube import Resource

_DEFAULT_SILENCE = 60

_current: "ContextVar[Oversight | None]" = ContextVar("oversight", default=None)


class _Watch(Protocol):
    resource: Resource

    @property
    def is_stalled(self) -> bool: ...


class Oversight:
    """Covers a `with` block and the tasks started in it, whose watchers default to `silence`."""

    def __init__(self, silence: float = _DEFAULT_SILENCE) -> None:
        self.silence = silence
        self._running: list[_Watch] = []

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def stalled(self) -> dict[str, bool]:
        """For each resource that is being watched, whether any watch of it has stalled."""
        stalled = {watch.resource.plural for watch in self._running if watch.is_stalled}
        return {watch.resource.plural: watch.resource.plural in stalled for watch in self._running}

    @contextmanager
    def including(self, watch: _Watch) -> Iterator[None]:
        self._running.append(watch)
        try:
            yield
        finally:
            self._running.remove(watch)


def current_oversight() -> Oversight:
    return _current.get() or Oversight()
