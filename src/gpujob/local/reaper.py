"""Runs one command, and kills all that descends from it when the other end of a socket closes.

It does for a plain process what a PID namespace does for a sandbox. It adopts orphans, so a daemon
cannot escape it, and the kernel closes the socket however its owner ends.

`process_tree.py` is the other end. It sends the command, and then one byte for each signal to pass
on. The answers are two numbers: why the command could not start, or 0, and later its exit code.
Every container has one of these processes, so it imports the standard library alone.
"""

import contextlib
import ctypes
import fcntl
import marshal
import os
import select
import signal
import subprocess
import sys
import termios
from collections.abc import Collection
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def kill_children(but: Collection[int] = ()) -> None:
    """Kill and reap this process's children, and then the orphans that they leave, and so on."""
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    while children := set(map(int, listing.read_text().split())).difference(but):
        for child in children:
            with contextlib.suppress(PermissionError):  # It runs under sudo, and is waited for.
                os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def main(channel: int) -> None:
    adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # A handler, since the command would inherit SIG_IGN.
    for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, lambda *_: None)
    with os.fdopen(channel, "rb", closefd=False) as request:
        words, env, workdir, tty = marshal.load(request)
    try:
        command = subprocess.Popen(
            words,
            env=env,
            cwd=workdir,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if tty else None,
        )
    except OSError as error:
        _answer(channel, error.errno or 1)
        return
    _answer(channel, 0)
    os.closerange(0, 3)  # So that the command's output ends with its last writer.
    events = select.poll()
    for descriptor in woken, channel:
        events.register(descriptor, select.POLLIN)
    try:
        while _reap(command, channel):
            if woken in dict(events.poll()):
                os.read(woken, 4096)
            elif not (asked := os.read(channel, 1)):
                break
            elif command.returncode is None:  # Not yet reaped, so the number is still its own.
                (os.killpg if asked[0] == signal.SIGKILL else os.kill)(command.pid, asked[0])
    finally:
        kill_children()


def _reap(command: "subprocess.Popen[bytes]", channel: int) -> bool:
    """Reap the children that have ended, report the command's end, and say whether any is left."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command.pid:
                code = command.returncode = os.waitstatus_to_exitcode(ended[1])
                _answer(channel, code if code >= 0 else 128 - code)
        return True
    return False


def _answer(channel: int, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(channel, bytes([number]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
