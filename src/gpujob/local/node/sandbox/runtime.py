"""Gives each pod a network namespace, and each of its containers a bubblewrap sandbox."""

import asyncio
import contextlib
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpujob.inpod.launch import Launch
from gpujob.local.messages import notice
from gpujob.local.node import environment, python_layer
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.mount_points import MountPoints
from gpujob.local.node.names import Names, hostname
from gpujob.local.node.objects import Pod
from gpujob.local.node.runtime import PodRuntime, RunSpec, Runtime, Start
from gpujob.local.node.sandbox.dns_server import DnsServer
from gpujob.local.node.sandbox.network import POD_NETWORK, Attachment, Network
from gpujob.local.node.sandbox.process import SandboxedProcess
from gpujob.local.node.sandbox.rootfs import RootFilesystem
from gpujob.local.node.sandbox.system_files import system_mounts
from gpujob.local.node.volumes import Mount, Volumes
from gpujob.local.programs import Programs

_RUN = Path("/run")  # The same in every pod, as mpirun and Ray expect of the Python in it.
_PYTHON = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())


class SandboxRuntime(Runtime):
    pod_network = str(POD_NETWORK)

    def __init__(self, network: Network, programs: Programs, workdir: Path) -> None:
        self.network = network
        self.programs = programs
        self.workdir = workdir
        self.mount_points = MountPoints()

    def for_pod(self, pod: Pod, volumes: Volumes, memory: Path) -> PodRuntime:
        return _SandboxedPod(self, pod, memory / "shm")

    def start(self, names: Names, changes: ChangeNotifier, tasks: asyncio.TaskGroup) -> None:
        dns = DnsServer(names, changes, outside=self._connect_outside())
        tasks.create_task(dns.serve(self.network.dns_socket()))

    def disconnect(self, node: str) -> None:
        self.network.disconnect(node)

    def reconnect(self, node: str) -> None:
        self.network.reconnect(node)

    def _connect_outside(self) -> bool:
        try:
            self.network.connect_outside(self.programs.path("pasta"))
        except OSError as error:
            notice(f"Pods can reach each other but not the outside network: {error}.")
            return False
        return True


class _SandboxedPod(PodRuntime):
    _attachment: Attachment

    def __init__(self, runtime: SandboxRuntime, pod: Pod, shared_memory: Path) -> None:
        self._runtime = runtime
        self._pod = pod
        self._shared_memory = shared_memory
        self._cleanup = contextlib.ExitStack()

    def attach(self) -> str:
        network = self._runtime.network
        self._shared_memory.mkdir(exist_ok=True)
        self._attachment = network.attach(hostname(self._pod), self._pod.spec.node_name)
        self._cleanup.callback(network.detach, self._attachment)
        return self._attachment.address

    def expose(self, folder: Path) -> Path:
        return _RUN

    def prepare(self, run: RunSpec) -> Start:
        env, launch = run.env, Launch.take_from(dict(run.env))
        if launch.order_file:  # /run is the container's own, so a restart in place empties it.
            env = environment.with_launch(env, own_folders=[*launch.own_folders, str(_RUN)])
        mounts = [
            Mount(run.folder / "python", _RUN / "python"),
            *system_mounts(run.folder, self._pod, self._attachment.address, env),
            Mount(run.folder / "tmp", _RUN / "tmp"),
            Mount(run.folder / "termination-log", Path(run.container.termination_message_path)),
            Mount(self._shared_memory, Path("/dev/shm")),
            *run.mounts,
        ]
        # With a setup, protect the user's environments, since it can go past the layer by `source`,
        # a full path or conda. Other containers may write there, as libraries do that compile on
        # first use.
        protected = python_layer.users_environments() if launch.setup else ()
        root = RootFilesystem(mounts, self._runtime.workdir, _PYTHON, protected)
        for mount in root.mounts_on_the_host():
            point = self._runtime.mount_points.using(mount.target, is_folder=mount.source.is_dir())
            self._cleanup.enter_context(point)
        # As options, so that variables such as LD_PRELOAD reach the command and not bubblewrap.
        variables = [word for pair in env.items() for word in ("--setenv", *pair)]
        options = [*root.options(gpus=run.has_gpus), *variables]
        bwrap, namespaces = self._runtime.programs.path("bwrap"), self._attachment.namespaces
        return partial(SandboxedProcess, bwrap, options, namespaces, replace(run, env=env))

    def close(self) -> None:
        self._cleanup.close()
