"""The tests' handle on a real node, from outside its namespaces."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.local import linux
from gpujob.local.programs import ensure_programs
from tests.kubelet.real import cgroups, images
from tests.kubelet.real.settings import NODE_NAME, SANDBOX_IMAGE
from tests.support.cluster import Cluster
from tests.support.operator_tools import installed

_NEEDED = ("buildah", "containerd", "ctr", "runc", "iptables", "ip", "unshare", "nsenter")
_IMPORT = ("ctr", "--namespace=k8s.io", "images", "import", "-")
_INHERITED = ("PATH", "GOGC", "GOMAXPROCS", "GOMEMLIMIT")  # No proxy settings.
_DEBIAN_PACKAGES = "buildah busybox-static containerd iproute2 iptables runc"


@dataclass(frozen=True, kw_only=True)
class RealNode(Cluster):
    supervisor: subprocess.Popen
    member: int  # A process in the node's namespaces.
    loaded: dict = field(default_factory=dict)

    def inside(self, *command):
        """The command, made to run with the node's network and mounts."""
        return ["nsenter", f"--target={self.member}", "--net", "--mount", "--", *command]

    def kubectl_command(self, *args):
        return self.inside(*super().kubectl_command(*args))

    def _new_socket(self):
        """Make it in the node's network, which alone reaches its API server."""

        def make():
            with Path(f"/proc/{self.member}/ns/net").open("rb") as network:
                linux.setns(network.fileno())
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:  # The thread stays in that network, and ends.
            return thread.submit(make).result()

    def load(self, name, image):
        """Import an image, unless that very one is there already. A large one takes long."""
        if self.loaded.get(name) == image:
            return
        self.loaded[name] = image
        command = self.inside(*_IMPORT)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as ctr:
            image.write(name, ctr.stdin)
        assert ctr.returncode == 0, f"containerd refused the image {name}"

    def load_archive(self, path):
        command = self.inside(*_IMPORT)
        with path.open("rb") as archive:
            subprocess.run(command, stdin=archive, stdout=subprocess.DEVNULL, check=True)

    def add_gpus(self, count):
        """Only a number: the scheduler and the kubelet count them, and attach no device."""
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(count)}}})
        self.kubectl("patch", "node", NODE_NAME, "--subresource=status", "--patch", patch)
        self._wait(rf"jsonpath={{.status.allocatable.nvidia\.com/gpu}}={count}")

    def _wait(self, state):
        self.kubectl("wait", f"node/{NODE_NAME}", f"--for={state}", "--timeout=120s")


def obstacle():
    """Why this machine cannot run a real node, if it cannot."""
    if os.geteuid() != 0:
        return "A kubelet needs root. Run `sudo make test-node`, best in a virtual machine."
    if missing := [str(name) for name in (*_NEEDED, images.BUSYBOX) if not shutil.which(name)]:
        return f"Not found: {', '.join(missing)}. On Debian: apt-get install {_DEBIAN_PACKAGES}"
    if not any(hierarchy.controllers == "memory" for hierarchy in cgroups.hierarchies()):
        return "The real node needs cgroup v1. Boot with systemd.unified_cgroup_hierarchy=0."
    return None


@contextmanager
def real_node(folder):
    """Ready for pods of the image busybox:1.37. Each program leaves its log in `folder`."""
    cni_programs = installed("cni-plugins") / "lib" / "cni"
    programs = (ensure_programs().prefix, cni_programs, installed("coredns") / "bin" / "coredns")
    init = (sys.executable, "-m", "tests.kubelet.real.init", folder, *programs)
    # Leaving this block closes the supervisor's input, and so does the death of this process.
    with subprocess.Popen(
        [sys.executable, "-m", "tests.kubelet.real.supervisor", *init],
        cwd=images.REPOSITORY,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # It has to outlive a signal to our process group.
    ) as supervisor:
        try:
            member, started = supervisor.stdout.readline(), supervisor.stdout.readline()
            assert started, f"The node did not start: see the error output, and {folder}/*.log"
            node = RealNode(folder / "kubeconfig", supervisor=supervisor, member=int(member))
            node.load(SANDBOX_IMAGE, images.sandbox())
            node.load("busybox:1.37", images.busybox())
            node._wait("create")
            node._wait("condition=Ready")
            yield node
        finally:
            supervisor.stdin.close()
            supervisor.wait()
            cgroups.remove(cgroups.of(supervisor.pid))  # In case it was killed.
