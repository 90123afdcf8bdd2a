"""Loopback addresses and ports that no other pod on this machine has, in any cluster.

A number is reserved by binding a UDP socket that stands for it. Every user's clusters see that, it
does not hinder a TCP server, and the kernel releases it however the node ends.
"""

import contextlib
import itertools
import random
import socket
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from ipaddress import IPv4Network
from typing import Generic, TypeVar

T = TypeVar("T")

_BLOCKS = range(64, 255)  # Of 127.N.0.0/16. The system's own addresses are in 127.0.0.0/16.
BLOCK_PORT = 29999
# Below the ports that the kernel gives to connections, and above the frameworks' defaults.
PORTS = range(30000, 32768)


class Reservations(Generic[T]):
    """Gives all who ask with one key the same value, which is reserved until the last is done."""

    def __init__(self, reserve: Callable[[], AbstractContextManager[T]]) -> None:
        self._reserve = reserve
        self._held: dict[Hashable, tuple[T, contextlib.ExitStack]] = {}
        self._users: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def using(self, key: Hashable) -> Iterator[T]:
        if key not in self._held:
            release = contextlib.ExitStack()
            self._held[key] = release.enter_context(self._reserve()), release
        self._users[key] += 1
        try:
            yield self._held[key][0]
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._held.pop(key)[1].close()


class Loopback:
    """One cluster's share of the loopback network."""

    def __init__(self) -> None:
        self._reservation = socket.socket(type=socket.SOCK_DGRAM)
        blocks = (IPv4Network(f"127.{n}.0.0/16") for n in random.sample(_BLOCKS, len(_BLOCKS)))
        block = next((b for b in blocks if _bind(self._reservation, str(b[1]), BLOCK_PORT)), None)
        if block is None:
            raise OSError("no loopback address is free for the pods")
        self.block = block
        self.addresses = Reservations(self._free_address)
        self.ports = Reservations(_free_port)
        self._in_use: set[str] = set()
        # In rotation, so that a peer which remembers an address does not meet a stranger there.
        self._rotation = itertools.cycle(map(str, block.hosts()))

    @contextlib.contextmanager
    def _free_address(self) -> Iterator[str]:
        address = next(address for address in self._rotation if address not in self._in_use)
        self._in_use.add(address)
        try:
            yield address
        finally:
            self._in_use.remove(address)


def try_port(address: str, port: int) -> None:
    """Raise the error that a server would get there, if any."""
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind((address, port))


@contextlib.contextmanager
def _free_port() -> Iterator[int]:
    for port in random.sample(PORTS, len(PORTS)):
        with socket.socket(type=socket.SOCK_DGRAM) as reservation, socket.socket() as trial:
            if _bind(reservation, "127.0.0.1", port) and _bind(trial, "", port):
                trial.close()
                yield port
                return
    raise OSError(f"no port from {PORTS[0]} to {PORTS[-1]} is free")


def _bind(unbound: socket.socket, address: str, port: int) -> bool:
    with contextlib.suppress(OSError):
        unbound.bind((address, port))
        return True
    return False
