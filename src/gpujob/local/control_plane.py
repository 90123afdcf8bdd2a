"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as child processes."""

import http.client
import os
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from gpujob.local import folders, linux
from gpujob.local.crd_record import crd_record
from gpujob.local.errors import LocalClusterError, Restarts, last_words
from gpujob.local.pki import LOOPBACK, Pki
from gpujob.local.programs import Programs

# etcd wants `host:port` even for a Unix socket, and makes a file of that name in its working
# folder. Only the user can enter that folder, and there is no port to race for.
_ETCD_CLIENTS = "unix://etcd:0"
_ETCD_PEERS = "unix://etcd-peers:0"

_START_TIMEOUT = 120.0
POLL_SECONDS = 0.03
# These hooks sleep for a second, and then make the built-in roles and priority classes.
_WITHOUT_BUILT_INS = (
    "exclude=poststarthook/rbac/bootstrap-roles"
    "&exclude=poststarthook/scheduling/bootstrap-system-priority-classes"
)

# These turn off what only a large cluster needs, and what costs CPU even in an idle one: fair
# queuing of requests, the counts and sizes of objects for that, and checks of caches against etcd.
_SMALL_CLUSTER_FLAGS = (
    "--enable-priority-and-fairness=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
    "--feature-gates=SizeBasedListCostEstimate=false,DetectCacheInconsistency=false",
)

# The components serve no port, elect no leader, and do not throttle themselves.
_COMPONENT_FLAGS = (
    "--kubeconfig=kubeconfig",
    "--secure-port=0",
    "--leader-elect=false",
    "--kube-api-qps=5000",
    "--kube-api-burst=5000",
)


class ControlPlane:
    """Starts each component on request, and kills them all on exit.

    The components die with the thread that started them, so use one that outlives them.
    """

    def __init__(self, programs: Programs, folder: Path, *, durable: bool = False) -> None:
        """Write keys and a kubeconfig into `folder`, and reserve the API server's port.

        With `durable`, etcd waits for the disk, so that its data survives a power cut.
        """
        folder.chmod(0o700)
        self._durable = durable
        self.kubeconfig = folder / "kubeconfig"
        folders.remove(folder / "pki")  # From before the cluster last stopped.
        self.kubeconfig.unlink(missing_ok=True)
        self.pki = Pki(folder / "pki")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._restarts: dict[str, Restarts] = defaultdict(Restarts)
        self._flags: dict[str, tuple[str, ...]] = {}
        self._programs = programs
        self._folder = folder
        self._deadline = time.monotonic() + _START_TIMEOUT
        # Bound but never listening, this socket keeps the port from everyone else until the API
        # server shares it. The kernel lets only the same user do so.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind((LOOPBACK, 0))
        self._port: int = self._reservation.getsockname()[1]
        self.pki.write_kubeconfig(self.kubeconfig, f"https://{LOOPBACK}:{self._port}")
        tls = self.pki.client_context()
        self._probe = http.client.HTTPSConnection(LOOPBACK, self._port, context=tls, timeout=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Killing is safe: etcd's log survives it, and the others keep nothing.
        for process in reversed(self.processes.values()):
            process.kill()
        for process in self.processes.values():
            process.wait()
        self._probe.close()
        self._reservation.close()

    def start_api_server(self, *flags: str) -> None:
        """Start etcd and the API server, without waiting for them."""
        self._start(
            "etcd",
            "--data-dir=etcd-data",
            *([] if self._durable else ["--unsafe-no-fsync"]),
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            # A lone member elects itself within this time, which the API server needs to load.
            "--election-timeout=500",
        )
        pki = self.pki
        self._start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",  # Endpoints may not hold a loopback address.
            f"--secure-port={self._port}",
            "--permit-port-sharing",
            f"--tls-cert-file={pki.server.certificate}",
            f"--tls-private-key-file={pki.server.key}",
            f"--client-ca-file={pki.authority}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            f"--service-account-key-file={pki.service_account_key}",
            f"--service-account-signing-key-file={pki.service_account_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--kubelet-certificate-authority={pki.authority}",
            f"--kubelet-client-certificate={pki.client.certificate}",
            f"--kubelet-client-key={pki.client.key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            # Nodes register ready, so they need not start tainted.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--profiling=false",
            *_SMALL_CLUSTER_FLAGS,
            *flags,
        )

    def store_crd(self, definition: dict[str, Any]) -> None:
        """Write a CRD straight to etcd, over any earlier one, while the API server starts.

        Sent through the API, ours would take as long to check and establish as the server to start.
        """
        key, value = crd_record(definition)
        put = [str(self._programs.path("etcdctl")), f"--endpoints={_ETCD_CLIENTS}", "put", key]
        while True:
            self._check_starting("etcd")
            if self._socket(_ETCD_CLIENTS).exists():  # Or etcdctl would pause for a second.
                ran = subprocess.run(
                    put, input=value, cwd=self._folder, env=_environment(), capture_output=True
                )
                if ran.returncode == 0:
                    return
            time.sleep(POLL_SECONDS)

    def api_server_is_ready(self, *, for_admins: bool = False) -> bool:
        """Say whether the API server answers, and raise if it never will."""
        self._check_starting("kube-apiserver")
        return self.api_server_answers(for_admins=for_admins)

    def api_server_answers(self, *, for_admins: bool = False) -> bool:
        """Whether the API server is ready for everyone, or with `for_admins` for an administrator.

        It serves an administrator about a second before it is ready for everyone.
        """
        return self._passes(f"/readyz?{_WITHOUT_BUILT_INS}" if for_admins else "/readyz")

    def api_server_has_read_crds(self) -> bool:
        """Whether the API server has read the stored CRDs. Raises if it never will.

        That happens a moment before it is ready for an administrator.
        """
        self._check_starting("kube-apiserver")
        return self._passes("/readyz/poststarthook/crd-informer-synced")

    def _passes(self, check: str) -> bool:
        try:
            self._probe.request("GET", check)
            reply = self._probe.getresponse()
            reply.read()
        except (OSError, http.client.HTTPException):
            self._probe.close()  # The next request connects again.
            return False
        return reply.status == http.HTTPStatus.OK

    def wait_for_api_server(self, *, for_admins: bool = False) -> None:
        while not self.api_server_is_ready(for_admins=for_admins):
            time.sleep(POLL_SECONDS)

    def start_controller_manager(self, controllers: Sequence[str] = ("*",)) -> None:
        """Start it. Install CRDs first: its garbage collector finds new kinds only every 30 s."""
        self._start(
            "kube-controller-manager",
            *_COMPONENT_FLAGS,
            f"--controllers={','.join(controllers)}",
            f"--root-ca-file={self.pki.authority}",
            f"--service-account-private-key-file={self.pki.service_account_key}",
            "--flex-volume-plugin-dir=volume-plugins",  # It creates this, by default under /usr.
        )

    def start_scheduler(self) -> None:
        self._start("kube-scheduler", *_COMPONENT_FLAGS)

    def check_running(self) -> None:
        """Raise if a component has ended."""
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise self._failure(name, f"exited with status {process.returncode}")

    def restart_ended(self) -> list[str]:
        """Start again the components that have ended, and name them. Raises if one keeps ending."""
        ended = [name for name, process in self.processes.items() if process.poll() is not None]
        for name in ended:
            if not self._restarts[name].allow_another():
                raise self._failure(
                    name, f"keeps exiting with status {self.processes[name].poll()}"
                )
            self._start(name, *self._flags[name])
        return ended

    def _check_starting(self, name: str) -> None:
        self.check_running()
        if time.monotonic() > self._deadline:
            raise self._failure(name, f"was not ready after {_START_TIMEOUT:.0f} s")

    def _socket(self, address: str) -> Path:
        return self._folder / address.removeprefix("unix://")

    def _start(self, name: str, *flags: str) -> None:
        self._flags[name] = flags
        if name == "etcd":  # One that was killed has left its sockets.
            for address in _ETCD_CLIENTS, _ETCD_PEERS:
                self._socket(address).unlink(missing_ok=True)
        with (self._folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [self._programs.path(name), *flags],
                cwd=self._folder,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
                preexec_fn=linux.die_with_parent,
            )

    def _failure(self, name: str, what: str) -> LocalClusterError:
        return LocalClusterError(
            f"The local cluster's {name} {what}.{last_words(self._folder / f'{name}.log')} Check "
            "that the machine has free memory and disk; if it has, delete "
            f"{self._programs.prefix} to install afresh."
        )


def _environment() -> dict[str, str]:
    """The few variables that the control plane's programs run with.

    They do not get the user's environment, whose ETCD_* and proxy variables they would obey.
    """
    return {"PATH": os.defpath, **_go_settings(), **_etcd_architecture()}


def _go_settings() -> dict[str, str]:
    """Return the variables that trade memory for CPU in a Go program: the user's, or else ours."""
    names = ("GOGC", "GOMAXPROCS", "GOMEMLIMIT")
    return {"GOGC": "200"} | {name: os.environ[name] for name in names if name in os.environ}


def _etcd_architecture() -> dict[str, str]:
    """Return the variable without which etcd 3.4 refuses to start on Arm."""
    return {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}
