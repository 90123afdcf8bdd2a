"""What the containers of one pod share, and how each is started."""

import os
from pathlib import Path

from gpujob.api.names import ENTRYPOINT_ANNOTATION
from gpujob.inpod.launch import Launch
from gpujob.local import folders
from gpujob.local.gpus import Gpu
from gpujob.local.messages import notice
from gpujob.local.node import environment, python_layer
from gpujob.local.node.devices import GpuPool, gpu_shares
from gpujob.local.node.host import Host
from gpujob.local.node.names import hostname
from gpujob.local.node.objects import ContainerSpec, Pod
from gpujob.local.node.runtime import RunSpec, Start, StartError
from gpujob.local.node.sources import Sources
from gpujob.local.node.volumes import Mount, Volumes


class PodResources:
    def __init__(self, pod: Pod, host: Host, pool: GpuPool) -> None:
        self.pod = pod  # Kept up to date by the pod's worker.
        self.folder = host.folder / "pods" / pod.uid
        self._memory = host.folder / "memory" / pod.uid
        self._volumes = Volumes(host.client, pod.namespace, self.folder, self._memory)
        self._host = host
        self._pool = pool
        self._shares = gpu_shares(pod.spec, pool.resource)
        self.gpu_count = max(share.stop for share in self._shares.values())
        self._gpus: list[Gpu] = []
        self._runtime = host.runtime.for_pod(pod, self._volumes, self._memory)
        self.address = ""

    async def open(self) -> None:
        """Get the pod its volumes, GPUs and address.

        After Unavailable, KubeError or OSError, it may be called again, but not after StartError.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        self._memory.mkdir(parents=True, exist_ok=True)
        await self.sync_volumes()
        self._gpus = self._gpus or await self._pool.take(self.gpu_count)
        self.address = self._runtime.attach()

    async def sync_volumes(self) -> None:
        await self._volumes.sync(self.pod, self._runtime.rewrite_file)

    def close(self) -> None:
        """Give back what other pods could use. The logs stay."""
        self._pool.give_back(self._gpus)
        self._gpus = []
        self._runtime.close()
        folders.remove(self._memory)

    def remove_installs(self) -> None:
        """Delete what the containers installed, which can be gigabytes, once the pod has ended."""
        for layer in [*self.folder.glob("containers/*/*/python")]:
            folders.remove(layer)

    async def prepare(self, container: ContainerSpec, folder: Path) -> Start:
        """Work out how to start a container, and put the files of this one run in `folder`.

        Raises what `open` raises.
        """
        # With keepEntrypoint the command is in `args`. Here there is no entrypoint to run first.
        is_in_args = self.pod.metadata.annotations.get(ENTRYPOINT_ANNOTATION) == container.name
        if not (container.command or is_in_args):
            raise StartError(
                "the container has no command, and the local cluster cannot run the image's own"
            )
        pod, runtime = self.pod, self._runtime
        sources = Sources(self._host.client, pod.namespace)
        declared = await environment.declared_variables(
            container, pod, self.address, sources, runtime.rewrite_variable
        )
        gpus = [self._gpus[position] for position in self._shares[container.name]]
        words = runtime.rewrite_command([*container.command, *container.args])
        command = [environment.expand(word, declared) for word in words]
        command, on_cpus = environment.train_on_cpus(gpus, declared, command)
        # /tmp is the host's, so names that are made of a rank or a process id would repeat there.
        layer, tmp = (runtime.expose(folder) / name for name in ("python", "tmp"))
        env = {
            **environment.image_variables(pod, layer, self._host.runtime.pod_network),
            **python_layer.uv_variables([*command, *declared, *declared.values()], layer),
            **on_cpus,
            "HOSTNAME": hostname(pod),
            "TMPDIR": str(tmp),
            **declared,
            **environment.gpu_variables(gpus, declared),
        }
        if (launch := Launch.take_from(dict(env))).order_file:
            # A restart in place empties what a new container would get anew. Here that is not the
            # root, whose files are the host's.
            own = [*launch.own_folders, str(tmp), str(layer)]
            env = environment.with_launch(env, own_folders=own, image_root="")
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        (folder / "termination-log").touch()
        python_layer.create(folder / "python", layer)
        mounts = [*self._volumes.mounts(container.volume_mounts, declared)]
        workdir = self._workdir(container, mounts)
        return runtime.prepare(RunSpec(container, folder, command, env, mounts, workdir, any(gpus)))

    def _workdir(self, container: ContainerSpec, mounts: list[Mount]) -> Path:
        wanted = self._host.workdir / container.working_dir
        for mount in sorted(mounts, key=lambda mount: mount.target, reverse=True):
            if container.working_dir and wanted.is_relative_to(mount.target):
                folder = mount.source / wanted.relative_to(mount.target)
                # An earlier run may have left a link there, which leads somewhere only in the pod.
                if not (mount.read_only or folder.is_symlink()):
                    folder.mkdir(parents=True, exist_ok=True)
                return wanted
        if os.access(wanted, os.X_OK):
            return wanted
        notice(f"The workingDir {wanted} is not on this machine, so {self._host.workdir} is used.")
        return self._host.workdir
