"""The first process of the node's namespaces, which starts all others.

Usage, under the supervisor: python -m tests.kubelet.real.init FOLDER PROGRAMS CNI_PROGRAMS COREDNS
"""

import datetime
import ipaddress
import os
import subprocess
import sys
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from gpujob.local.control_plane import ControlPlane
from gpujob.local.pki import KeyPair
from gpujob.local.programs import Programs
from tests.kubelet.real import settings
from tests.kubelet.real.isolation import isolate
from tests.kubelet.real.settings import API_SERVICE_ADDRESS, NODE_ADDRESS, NODE_NAME


class ReachableControlPlane(ControlPlane):
    """The local cluster's control plane, which pods can also reach at the `kubernetes` Service."""

    def __init__(self, programs, folder):
        super().__init__(programs, folder)
        self.node_identity = KeyPair(folder / "pki" / "node.crt", self.pki.server.key)
        certificate = _self_signed(self.node_identity.key, NODE_ADDRESS, API_SERVICE_ADDRESS)
        self.node_identity.certificate.write_bytes(certificate)
        # The authority's key was never kept, so this certificate has to be trusted by itself.
        self.pki.authority.write_bytes(self.pki.authority.read_bytes() + certificate)

    def _start(self, name, *flags):
        if name == "kube-apiserver":
            identity = self.node_identity
            flags += (  # The last value of a flag wins.
                "--bind-address=0.0.0.0",
                f"--advertise-address={NODE_ADDRESS}",
                f"--tls-sni-cert-key={identity.certificate},{identity.key}:{NODE_ADDRESS}",
                "--endpoint-reconciler-type=lease",
                f"--service-cluster-ip-range={settings.SERVICE_RANGE}",
            )
        super()._start(name, *flags)


def _self_signed(key_file, *addresses):
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    name = x509.Name.from_rfc4514_string(f"CN={NODE_NAME}")
    names = [x509.IPAddress(ipaddress.ip_address(address)) for address in addresses]
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    return (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def main(folder, programs, cni_programs, coredns):
    isolate()
    os.chdir(folder)
    names = {}

    def start(program, *flags):
        name = Path(program).name
        with Path(f"{name}.log").open("wb") as log:
            names[subprocess.Popen([program, *flags], stdout=log, stderr=log)] = name

    plane = ReachableControlPlane(programs, folder)
    Path("cni").mkdir()
    Path("cni/pods.conflist").write_text(settings.cni())
    Path("containerd.toml").write_text(settings.containerd(cni_programs, folder / "cni"))
    Path("kubelet.json").write_text(settings.kubelet(plane.pki.authority, plane.node_identity))
    Path("Corefile").write_text(settings.coredns(plane.kubeconfig))

    start("containerd", "--config=containerd.toml")
    plane.start_api_server()
    plane.wait_for_api_server()
    plane.start_controller_manager()
    plane.start_scheduler()
    identity = (f"--kubeconfig={plane.kubeconfig}", f"--hostname-override={NODE_NAME}")
    start(programs.path("kubelet"), *identity, "--config=kubelet.json", f"--node-ip={NODE_ADDRESS}")
    # The size of the connection table is host-wide, and 0 leaves it alone.
    start(programs.path("kube-proxy"), *identity, "--conntrack-max-per-core=0")
    start(coredns, "-conf=Corefile")
    print("started", flush=True)

    names |= {process: name for name, process in plane.processes.items()}
    components = {process.pid: name for process, name in names.items()}
    # Orphans, such as containerd's shims, become our children, and are reaped here too.
    while (ended := os.wait()[0]) not in components:
        pass
    raise SystemExit(f"{components[ended]} has ended: see {folder / components[ended]}.log")


if __name__ == "__main__":
    folder, prefix, *tools = map(Path, sys.argv[1:])
    main(folder, Programs(prefix), *tools)
