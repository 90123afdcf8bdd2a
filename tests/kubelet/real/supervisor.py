"""Runs a command in namespaces and cgroups of its own, until standard input closes.

Usage: python -m tests.kubelet.real.supervisor COMMAND...

The kernel frees namespaces, with their mounts and devices, when their last process ends. It does
not free cgroups, so this process stays outside to do that, however its caller has ended. Its first
line of output is the id of a process whose namespaces nsenter can join.
"""

import os
import select
import signal
import subprocess
import sys

from gpujob.local import linux
from tests.kubelet.real import cgroups

_UNSHARE = (
    *("unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"),
    *("--fork", "--kill-child", "--mount-proc", "--propagation=private"),
)


def main(command):
    # A signal only ends the wait below, so none can interrupt the cleaning.
    signalled, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)

    cgroups.remove_abandoned()
    groups = cgroups.of(os.getpid())

    def enter():
        linux.die_with_parent()
        cgroups.join(groups)
        os.write(1, b"%d\n" % os.getpid())

    try:
        cgroups.create(groups)
        child = subprocess.Popen([*_UNSHARE, *command], stdin=subprocess.DEVNULL, preexec_fn=enter)
        select.select([sys.stdin, signalled], [], [])
        child.kill()  # With it goes the first process of the namespace, and with that all others.
        child.wait()
    finally:
        cgroups.remove(groups)


if __name__ == "__main__":
    main(sys.argv[1:])
