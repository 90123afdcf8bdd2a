"""The real node leaves the machine as it found it, however it ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kubelet.real import cgroups
from tests.kubelet.real.images import REPOSITORY
from tests.kubelet.real.isolation import KUBELET_SYSCTLS
from tests.kubelet.real.node import obstacle

pytestmark = pytest.mark.node

CALLER = """
import pathlib, sys
from tests.kubelet.real.node import real_node

with real_node(pathlib.Path(sys.argv[1])) as node:
    namespace = "--namespace=" + node.create_namespace()
    node.kubectl(namespace, "run", "pod", "--image=busybox:1.37", "--", "sleep", "600")
    node.kubectl(namespace, "wait", "pod/pod", "--for=condition=Ready", "--timeout=120s")
    print(node.supervisor.pid, flush=True)
    sys.stdin.read()
"""


def host():
    sysctls = (*KUBELET_SYSCTLS, "net/ipv4/ip_forward")
    return {
        "mounts": Path("/proc/self/mounts").read_text(),
        "devices": sorted(Path("/sys/class/net").iterdir()),
        "firewall": subprocess.check_output(["iptables-save"]),
        "sysctls": [Path("/proc/sys", name).read_text() for name in sysctls],
        "folders": [Path(p).exists() for p in ("/var/lib/kubelet", "/var/log/pods", "/run/netns")],
    }


def members(groups):
    return {pid for file in groups[0].rglob("cgroup.procs") for pid in file.read_text().split()}


def is_running(pid):
    try:
        return Path("/proc", pid, "cmdline").read_bytes() != b""  # A zombie's is empty.
    except OSError:
        return False


@pytest.mark.parametrize("victim", ["caller", "supervisor"])
def test_nothing_is_left_after_a_kill(tmp_path, victim):
    before = host()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", CALLER, tmp_path]
    with subprocess.Popen(command, cwd=REPOSITORY, **pipes) as caller:
        line = caller.stdout.readline()
        assert line, caller.stderr.read().decode()
        supervisor = int(line)
        groups = cgroups.of(supervisor)
        processes = members(groups)
        assert len(processes) > 10
        assert host() == before

        os.kill(caller.pid if victim == "caller" else supervisor, signal.SIGKILL)
        caller.communicate()  # The supervisor holds the error output open until it is done.

    assert list(filter(is_running, processes)) == []
    assert list(filter(Path.exists, groups)) == []
    assert host() == before


def test_an_ordinary_user_is_told_why_not(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "needs root" in obstacle()
