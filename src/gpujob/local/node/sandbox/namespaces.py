"""Network, UTS and IPC namespaces, which the containers of a pod share."""

import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpujob.local import linux

T = TypeVar("T")


class Namespaces:
    """A set of namespaces, which last until `close` and then while anything is in them."""

    def __init__(self, hostname: str) -> None:
        def create() -> list[int]:
            linux.unshare(linux.CLONE_NEWNET | linux.CLONE_NEWUTS | linux.CLONE_NEWIPC)
            socket.sethostname(hostname)
            kinds = ("net", "uts", "ipc")
            return [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds]

        self._descriptors = _on_a_spare_thread(create)
        self.net = self._descriptors[0]

    def run(self, action: Callable[[], T]) -> T:
        """Do something brief inside. The sockets and processes that it makes stay inside."""

        def enter_and_act() -> T:
            for descriptor in self._descriptors:
                linux.setns(descriptor)
            return action()

        return _on_a_spare_thread(enter_and_act)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _on_a_spare_thread(action: Callable[[], T]) -> T:
    """Run an action in a new thread, since one that has left the host's network cannot return.

    The caller blocks, which means that no cancellation can close a descriptor under the thread.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(action).result()
