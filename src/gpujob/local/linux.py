"""Linux's system calls and /proc files, where Python 3.11 or some builds of it have no wrapper."""

import asyncio
import contextlib
import ctypes
import os
import select
import signal
import socket
from collections.abc import Collection, Iterable, Iterator
from ipaddress import IPv4Address
from pathlib import Path

CLONE_FS = 0x00000200
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWNET = 0x40000000

_MS_NOSUID_NODEV_NOEXEC = 0x2 | 0x4 | 0x8
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION_3 = 0x20080522
# The same on every architecture that conda-forge builds for.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_LISTEN = "0A"  # A socket's state in /proc/net/tcp.

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def setns(namespace: int) -> None:
    """Move the calling thread into the namespace that a descriptor refers to."""
    _checked(_libc.setns(namespace, 0))


def mount_proc() -> None:
    """Make /proc show the caller's PID namespace."""
    _checked(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_NOSUID_NODEV_NOEXEC), None))


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that forked it ends."""
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0))


def keep_only(capabilities: Collection[int]) -> None:
    """Give the next program these capabilities, each below 32, and no way to gain others."""
    mask = sum(1 << number for number in capabilities)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(mask, mask, mask)))
    for number in capabilities:
        arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_RAISE, number, 0, 0))
        _checked(_libc.prctl(_PR_CAP_AMBIENT, *arguments))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def descendants(pid: int) -> list[int]:
    """List the ids of a process's children, of theirs, and so on."""
    found: list[int] = []
    with contextlib.suppress(OSError):  # It may end at any moment.
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def listening_addresses(pids: Iterable[int], port: int) -> Iterator[str]:
    """Yield the IPv4 addresses at which these processes take connections to a TCP port."""
    sockets = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    sockets.add(descriptor.readlink().name)
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            host, _, its_port = row[1].partition(":")
            if row[3] == _LISTEN and int(its_port, 16) == port and f"socket:[{row[9]}]" in sockets:
                # Its last word is an IPv4 address, also where an IPv6 socket listens on one.
                address = IPv4Address(socket.ntohl(int(host[-8:], 16)))
                if len(host) == 8 or host[16:24] != "0" * 8 or address.is_unspecified:  # Not ::1.
                    yield "127.0.0.1" if address.is_unspecified else str(address)


class ProcessHandle:
    """Refers to one process, even after it has ended and another has taken its number."""

    def __init__(self, pid: int) -> None:
        """Open the handle. Raises ProcessLookupError if there is no such process."""
        self.pid = pid
        self._pidfd = _checked(_libc.syscall(ctypes.c_long(_SYS_PIDFD_OPEN), pid, 0))

    def send(self, number: signal.Signals) -> None:
        call = ctypes.c_long(_SYS_PIDFD_SEND_SIGNAL)
        with contextlib.suppress(ProcessLookupError):
            _checked(_libc.syscall(call, self._pidfd, int(number), None, 0))

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether the process has ended."""
        poll = select.poll()
        poll.register(self._pidfd, select.POLLIN)
        return bool(poll.poll(None if seconds is None else seconds * 1000))

    async def ended(self) -> None:
        """Wait until the process has ended. Only one task at a time may wait."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pidfd, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._pidfd)

    def close(self) -> None:
        os.close(self._pidfd)


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
