"""Furnishes new namespaces, so that a kubelet in them can change nothing of the host's."""

import os
import socket
import subprocess
from pathlib import Path

from tests.kubelet.real import cgroups
from tests.kubelet.real.settings import NODE_ADDRESS, NODE_NAME, SERVICE_RANGE

# These are host-wide. The kubelet writes each one that it finds different, and exits if it cannot.
KUBELET_SYSCTLS = {
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def isolate():
    if os.getpid() != 1:
        raise SystemExit("This changes mounts and the network: run it only under the supervisor.")
    socket.sethostname(NODE_NAME)
    for folder in ("/run", "/var/lib", "/var/log"):
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    _mount_sys()
    _shield_sysctls()
    # Only now: the kubelet needs shared mounts, and these have no peer on the host any more.
    _mount("--make-rshared", "/")
    _make_network()


def _mount_sys():
    """Fresh mounts show this namespace's devices, and our cgroup as each hierarchy's root."""
    hierarchies = cgroups.hierarchies()
    _run("umount", "--no-mtab", "--lazy", "/sys")
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/sys/fs/cgroup")
    for hierarchy in hierarchies:
        hierarchy.mount_point.mkdir()
        options = hierarchy.controllers or "rw"
        _mount("-t", hierarchy.filesystem, "-o", options, "cgroup", hierarchy.mount_point)


def _shield_sysctls():
    """Only `net`, which belongs to the network namespace, stays writable."""
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _mount("-o", "remount,bind,ro", "/proc/sys")
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = Path("/run/sysctls", name)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.write_text(f"{value}\n")
        _mount("--bind", stand_in, f"/proc/sys/{name}")


def _make_network():
    """No device leads out and there is no default route, so no packet can leave."""
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "link", "add", "node0", "up", "type", "bridge")
    _run("ip", "address", "add", f"{NODE_ADDRESS}/32", "dev", "node0")
    _run("ip", "route", "add", SERVICE_RANGE, "dev", "node0")


def _mount(*arguments):
    _run("mount", "--no-mtab", *arguments)  # Or it makes a folder in the host's /run.


def _run(*command):
    subprocess.run(command, check=True)
