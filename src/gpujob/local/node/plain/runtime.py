"""Runs each container as a process among the machine's own, with its files and its network."""

import asyncio
import contextlib
import inspect
import os
import secrets
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpujob.inpod.launch import Launch
from gpujob.local import reaper
from gpujob.local.messages import notice
from gpujob.local.node import environment, python_layer
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.names import Names
from gpujob.local.node.objects import Pod, PodVolume
from gpujob.local.node.plain import own_address
from gpujob.local.node.plain.addresses import Loopback, try_port
from gpujob.local.node.plain.mounts import SHARED_MEMORY, MountLinks, contents_of, is_gpujobs_own
from gpujob.local.node.plain.process import PlainCommand, PlainProcess
from gpujob.local.node.plain.refusals import why_not
from gpujob.local.node.plain.rewriting import Rewriter
from gpujob.local.node.runtime import PodRuntime, RunSpec, Runtime, Start, StartError
from gpujob.local.node.volumes import Mount, Volumes

# Not the user's TMPDIR, if this will do: the path of a Unix socket in it may have only 107 bytes.
_TMP = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())


class PlainRuntime(Runtime):
    def __init__(self, cluster: Path) -> None:
        self.cluster = cluster
        self.loopback = Loopback()
        self.links = MountLinks(cluster)
        self.pod_network = str(self.loopback.block)

    def for_pod(self, pod: Pod, volumes: Volumes, memory: Path) -> PodRuntime:
        return _PlainPod(self, pod, volumes)

    def start(self, names: Names, changes: ChangeNotifier, tasks: asyncio.TaskGroup) -> None:
        reaper.adopt_orphans()  # Those of a container whose own reaper is killed.

    def disconnect(self, node: str) -> None:
        raise OSError(
            "its pods are plain processes, which have no network of their own to cut. "
            "Delete a pod to rehearse its loss, or use a machine that allows user namespaces"
        )

    def reconnect(self, node: str) -> None:
        """No node is ever disconnected."""


class _PlainPod(PodRuntime):
    def __init__(self, runtime: PlainRuntime, pod: Pod, volumes: Volumes) -> None:
        self._runtime = runtime
        self._pod = pod
        self._volumes = volumes
        self._rewriter = Rewriter(pod, runtime.loopback, self._own_volumes)
        self._commands: set[PlainCommand] = set()
        self._exposed: dict[Path, Path] = {}
        self._cleanup = contextlib.ExitStack()

    def attach(self) -> str:
        if problem := why_not([self._pod]):
            raise StartError(_refusal(problem))
        address = self._rewriter.own_address
        for container in self._pod.spec.containers:
            for port in (each.container_port for each in container.ports if each.protocol == "TCP"):
                if self._rewriter.own_port(port) == port:
                    _check_port(address, port)
        return address

    def expose(self, folder: Path) -> Path:
        if folder not in self._exposed:
            path = _TMP / f"gpujob-{secrets.token_hex(4)}"
            self._cleanup.enter_context(self._runtime.links.using(path, folder, path, ""))
            self._exposed[folder] = path
        return self._exposed[folder]

    def prepare(self, run: RunSpec) -> Start:
        self._link_volumes(run)
        address = self._rewriter.own_address
        launch = Launch.take_from(dict(run.env))
        # Gloo would listen on the address of the machine's name, which the network can reach.
        env = {"GLOO_SOCKET_IFNAME": "lo", **run.env}
        at_start = f"{inspect.getsource(own_address)}\ninstall({address!r})\n"
        python_layer.run_at_start(run.folder / "python", at_start)
        if launch.is_uv_run:  # Its environment does not build on the layer.
            (folder := run.folder / "site").mkdir(exist_ok=True)
            (folder / "sitecustomize.py").write_text(at_start, encoding="utf-8")
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(folder)]))
        if launch.setup:
            notice(
                "Your own Python environments are not read-only for `setup`: pods have no mounts."
            )
        if launch.termination_log:
            env = environment.with_launch(env, termination_log=str(run.folder / "termination-log"))
        if launch.order_file:
            # A restart in place empties these folders, so the machine's /dev/shm must not be one.
            own = (Path(folder).resolve() for folder in launch.own_folders)
            env = environment.with_launch(
                env,
                own_folders=[str(each) for each in own if self._runtime.cluster in each.parents],
                hub_host=self._rewriter.job_address,
                listen_address=address,
            )
        paths = {run.container.termination_message_path: run.folder / "termination-log"}
        command = [self._rewriter.paths(word, paths) for word in run.command]
        workdir = Path(self._rewriter.paths(str(run.workdir)))
        env["PWD"] = str(workdir)
        parts = command, env, workdir, self._rewriter, self._commands
        return partial(PlainProcess, run.container, *parts)

    def close(self) -> None:
        self._cleanup.close()
        self._rewriter.close()

    def rewrite_command(self, words: Sequence[str]) -> Sequence[str]:
        return self._rewriter.command(words)

    def rewrite_variable(self, name: str, value: str) -> str:
        return self._rewriter.variable(name, value)

    def rewrite_file(self, volume: PodVolume, data: bytes) -> bytes:
        """Rewrite the files in which gpujob names pods: orders, and the svc plugin's host lists."""
        if volume.name == "gpujob-order":
            return os.fsencode(self._rewriter.order(os.fsdecode(data)))
        if volume.config_map and volume.config_map.name == f"{self._pod.spec.subdomain}-svc":
            return os.fsencode(self._rewriter.hosts(os.fsdecode(data)))
        return data

    def _own_volumes(self) -> dict[str, Path]:
        containers = (*self._pod.spec.init_containers, *self._pod.spec.containers)
        own = [m for c in containers for m in c.volume_mounts if is_gpujobs_own(Path(m.mount_path))]
        return {str(mount.target): mount.source for mount in self._volumes.mounts(own, {})}

    def _link_volumes(self, run: RunSpec) -> None:
        """Put a link at each mount's path. One inside another mount goes in that one's folder."""
        specs = {Path("/", mount.mount_path): mount for mount in run.container.volume_mounts}
        mounts = {"/" / mount.target: mount for mount in run.mounts}
        mounts.pop(SHARED_MEMORY, None)
        with contextlib.ExitStack() as links:
            for target, mount in sorted(mounts.items()):
                path = target
                if outer := next((each for each in target.parents if each in mounts), None):
                    path = mounts[outer].source / target.relative_to(outer)
                elif is_gpujobs_own(target):
                    continue
                self._note_if_writable(mount)
                contents = contents_of(self._pod, specs[target])
                try:
                    link = self._runtime.links.using(path, mount.source, contents, self._pod.owner)
                    links.enter_context(link)
                except StartError as error:
                    raise StartError(_refusal(str(error))) from None
            self._cleanup.push(links.pop_all())

    def _note_if_writable(self, mount: Mount) -> None:
        if mount.read_only and self._runtime.cluster not in mount.source.parents:
            notice(f"{mount.target} is not read-only, since pods have no mounts.")


def _check_port(address: str, port: int) -> None:
    """Keep a pod waiting while a stranger has its port, since its peers would reach that one."""
    try:
        try_port(address, port)
    except PermissionError:
        problem = f"only root may listen on port {port}. Use one above 1023"
        raise StartError(_refusal(problem)) from None
    except OSError:
        raise OSError(f"another process on this machine listens on port {port}") from None


def _refusal(problem: str) -> str:
    return f"The pod cannot run as a plain process: {problem}."
