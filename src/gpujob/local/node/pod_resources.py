"""What the containers of one pod share, and how each is launched into it."""

import contextlib
import os
import sys
from pathlib import Path

from gpujob.api.names import ENTRYPOINT_ANNOTATION
from gpujob.inpod import launch as inpod
from gpujob.local import folders
from gpujob.local.gpus import Gpu
from gpujob.local.node import environment, python_layer
from gpujob.local.node.devices import GpuPool, gpu_shares
from gpujob.local.node.host import Host
from gpujob.local.node.names import hostname
from gpujob.local.node.objects import ContainerSpec, Pod
from gpujob.local.node.process import RunSpec, StartError
from gpujob.local.node.sandbox.network import Attachment
from gpujob.local.node.sandbox.rootfs import Mount, RootFilesystem
from gpujob.local.node.sandbox.system_files import system_mounts
from gpujob.local.node.sources import Sources
from gpujob.local.node.volumes import Volumes

# /tmp is the host's, but process ids repeat between containers, and so would names made of them.
_PRIVATE_TMP = Path("/run/tmp")
_PYTHON_LAYER = Path("/run/python")  # The same in every pod, as mpirun and Ray expect.
_PRIVATE_FOLDERS = ("/run", str(_PRIVATE_TMP), str(_PYTHON_LAYER))
_PYTHON = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())


class PodResources:
    def __init__(self, pod: Pod, host: Host, pool: GpuPool) -> None:
        self.pod = pod  # Kept up to date by the pod's worker.
        self.folder = host.folder / "pods" / pod.uid
        self._memory = host.folder / "memory" / pod.uid
        self.volumes = Volumes(host.client, self.folder, self._memory)
        self._host = host
        self._pool = pool
        self._shares = gpu_shares(pod.spec, pool.resource)
        self.gpu_count = max(share.stop for share in self._shares.values())
        self._gpus: list[Gpu] = []
        self._network: Attachment | None = None
        self._mount_points = contextlib.ExitStack()

    @property
    def network(self) -> Attachment:
        assert self._network is not None, "the sandbox is not open"
        return self._network

    async def open(self) -> None:
        """Get the pod its volumes, GPUs and address.

        Raises Unavailable, KubeError or OSError, and may then be called again.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        (self._memory / "shm").mkdir(parents=True, exist_ok=True)
        await self.volumes.sync(self.pod)
        self._gpus = self._gpus or await self._pool.take(self.gpu_count)
        self._network = self._host.network.attach(hostname(self.pod), self.pod.spec.node_name)

    def close(self) -> None:
        """Give back what other pods could use. The logs stay."""
        self._pool.give_back(self._gpus)
        self._gpus = []
        if self._network:
            self._host.network.detach(self._network)
            self._network = None
        self._mount_points.close()
        folders.remove(self._memory)

    def remove_installs(self) -> None:
        """Delete what the containers installed, which can be gigabytes, once the pod has ended."""
        for layer in [*self.folder.glob("containers/*/*/python")]:
            folders.remove(layer)

    async def prepare(self, container: ContainerSpec, folder: Path) -> RunSpec:
        """Work out how to start a container, and put the files of this one run in `folder`.

        Raises StartError, or what `open` raises.
        """
        # With keepEntrypoint the command is in `args`. Here there is no entrypoint to run first.
        is_in_args = self.pod.metadata.annotations.get(ENTRYPOINT_ANNOTATION) == container.name
        if not (container.command or is_in_args):
            raise StartError(
                "the container has no command, and the local cluster cannot run the image's own"
            )
        pod, address = self.pod, self.network.address
        sources = Sources(self._host.client, pod.namespace)
        declared = await environment.declared_variables(container, pod, address, sources)
        gpus = [self._gpus[position] for position in self._shares[container.name]]
        command = [environment.expand(w, declared) for w in (*container.command, *container.args)]
        command, on_cpus = environment.train_on_cpus(gpus, declared, command)
        env = {
            **environment.image_variables(pod, _PYTHON_LAYER),
            **python_layer.uv_variables([*command, *declared, *declared.values()], _PYTHON_LAYER),
            **on_cpus,
            "HOSTNAME": hostname(pod),
            "TMPDIR": str(_PRIVATE_TMP),
            **declared,
            **environment.gpu_variables(gpus, declared),
        }
        steps = inpod.Launch.take_from(dict(env))
        if steps.order_file:
            # A restart in place empties what a new container would get anew. Here that is not the
            # root, whose files are the host's.
            own = [*steps.own_folders, *_PRIVATE_FOLDERS]
            inpod.Launch.take_from(env)
            env |= steps._replace(own_folders=own, image_root="").variables()
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        (folder / "termination-log").touch()
        python_layer.create(folder / "python", _PYTHON_LAYER)
        mounts = [
            Mount(folder / "python", _PYTHON_LAYER),
            *system_mounts(folder, pod, address, env),
            Mount(folder / "tmp", _PRIVATE_TMP),
            Mount(folder / "termination-log", Path(container.termination_message_path)),
            Mount(self._memory / "shm", Path("/dev/shm")),
            *self.volumes.mounts(container, declared),
        ]
        # A setup can go past the layer, by `source`, a full path or conda. Other containers may
        # write in the user's environment, as libraries do that compile on first use.
        protected = python_layer.users_environments() if steps.setup else ()
        root = RootFilesystem(mounts, self._host.workdir, _PYTHON, protected)
        for mount in root.mounts_on_the_host():
            point = self._host.mount_points.using(mount.target, is_folder=mount.source.is_dir())
            self._mount_points.enter_context(point)
        return RunSpec(
            self._host.bwrap,
            self.network.namespaces,
            root.options(gpus=any(gpus)),
            command,
            env,
            self._workdir(container, mounts),
        )

    def _workdir(self, container: ContainerSpec, mounts: list[Mount]) -> Path:
        wanted = self._host.workdir / container.working_dir
        for mount in sorted(mounts, key=lambda mount: mount.target, reverse=True):
            if container.working_dir and wanted.is_relative_to(mount.target):
                if not mount.read_only:
                    (mount.source / wanted.relative_to(mount.target)).mkdir(
                        parents=True, exist_ok=True
                    )
                return wanted
        if os.access(wanted, os.X_OK):
            return wanted
        self._host.notice(
            f"The workingDir {wanted} is not on this machine, so {self._host.workdir} is used."
        )
        return self._host.workdir
