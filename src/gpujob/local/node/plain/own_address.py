"""Keeps a plain pod's servers on the pod's own loopback address, in each of its Python processes.

A server that asks for a fixed port on every address, or on localhost, gets it on that address, and
a client that asks for localhost finds it there. So two pods can use one port, and the server is
not open to the network. The node copies this file into the container's Python environment, with
a call of `install`. Under `uv run`, that may be Python 3.9.
"""

from __future__ import annotations

import contextlib
import errno
import socket
import sys
from collections.abc import Callable
from typing import Any

_THIS_MACHINE = ("", "0.0.0.0", "127.0.0.1", "localhost", "::", "::1")


def install(own: str) -> None:
    bind = socket.socket.bind

    def asks_for_this_machine(sock: socket.socket, address: Any) -> bool:
        is_tcp = (
            sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM
        )
        return is_tcp and isinstance(address, tuple) and address[0] in _THIS_MACHINE and address[1]

    def in_pod(sock: socket.socket, port: int) -> tuple[str, int]:
        if sock.family == socket.AF_INET:
            return own, port
        # Send an IPv6-only socket to any free port, since a pod has no IPv6 address. A server opens
        # such a socket beside one for IPv4.
        if sock.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
            return "::1", 0
        return f"::ffff:{own}", port

    def pod_listens_on(port: int) -> bool:
        with socket.socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                bind(trial, (own, port))
            except OSError as error:
                return error.errno == errno.EADDRINUSE
        return False

    def redirect(method: str, applies: Callable[[int], bool]) -> None:
        original = getattr(socket.socket, method)

        def redirected(sock: socket.socket, address: Any) -> Any:
            if asks_for_this_machine(sock, address) and applies(address[1]):
                address = in_pod(sock, address[1])
            return original(sock, address)

        setattr(socket.socket, method, redirected)

    redirect("bind", lambda _: True)
    redirect("connect", pod_listens_on)
    redirect("connect_ex", pod_listens_on)
    sys.meta_path.insert(0, _PyTorchWatch(own))


class _PyTorchWatch:
    """An import finder that redirects PyTorch's `TCPStore` once PyTorch has been imported.

    It finds no module. Python asks it at each import, which is how it notices.
    """

    def __init__(self, own: str) -> None:
        self._own = own
        self._is_done = False

    def find_spec(self, *_: object) -> None:
        c10d = sys.modules.get("torch._C._distributed_c10d")
        if not self._is_done and hasattr(c10d, "TCPStore"):
            self._is_done = True
            _redirect_store(vars(c10d)["TCPStore"], self._own)

    def invalidate_caches(self) -> None:
        pass


def _redirect_store(store: Any, own: str) -> None:
    """Hand PyTorch's rendezvous server a socket, since it would listen on every address.

    This covers a port that the node cannot see, because it is written in the script.
    """
    original = store.__init__

    def init(
        self: object,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        *more: object,
        **named: object,
    ) -> None:
        host = own if port and host_name in _THIS_MACHINE else host_name
        if port and is_master and len(more) < 4 and named.get("master_listen_fd") is None:
            # If the port is taken, PyTorch shares its own server there, or raises its own error.
            with contextlib.suppress(OSError):
                server = socket.create_server((host, port), backlog=socket.SOMAXCONN)
                named["master_listen_fd"] = server.detach()
        original(self, host, port, world_size, is_master, *more, **named)

    store.__init__ = init
