"""System calls that Python 3.11, or some builds of it, do not wrap."""

import ctypes
import os
import signal

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_REC = 0x4000
MS_SLAVE = 0x80000

_PR_SET_PDEATHSIG = 1
_SYS_PIDFD_OPEN = 434  # The same on every architecture that conda-forge builds for.

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def mount(source: str, target: str, filesystem: str, flags: int) -> None:
    arguments = (source.encode(), target.encode(), filesystem.encode())
    _checked(_libc.mount(*arguments, ctypes.c_ulong(flags), None))


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that forked it ends."""
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0))


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process has ended."""
    return _checked(_libc.syscall(ctypes.c_long(_SYS_PIDFD_OPEN), pid, 0))


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
