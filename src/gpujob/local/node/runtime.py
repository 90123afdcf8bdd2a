"""How the node runs containers. `sandbox/` does it in namespaces, and `plain/` without them."""

import asyncio
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.console import Console
from gpujob.local.node.logs import Log
from gpujob.local.node.names import Names
from gpujob.local.node.objects import ContainerSpec, Pod, PodVolume
from gpujob.local.node.volumes import Mount, Volumes

KILLED = 128 + signal.SIGKILL


class StartError(Exception):
    """The command could not be started, and trying again would not help."""


def cannot_exec(program: str, cause: str) -> str:
    """Say that a program could not start, in a container runtime's words."""
    if cause == "No such file or directory" and "/" not in program:
        cause = "executable file not found in $PATH"
    return f'exec: "{program}": {cause}'


class Child(ABC):
    """A further command in a running container, such as that of `exec`."""

    @abstractmethod
    async def wait(self) -> int:
        """Return the exit code, as a shell gives it. Several tasks may wait, or be cancelled."""

    @abstractmethod
    def kill(self) -> None:
        """Kill its process group, unless it has ended."""


class ContainerProcess(ABC):
    """One run of a container's command. It is not PID 1, so signals have their usual effect."""

    console: Console

    @abstractmethod
    async def started(self) -> bool:
        """Wait until the command has started, or the run is over."""

    @abstractmethod
    async def wait(self) -> int:
        """Return the exit code once all processes have gone and all output is logged.

        Whoever starts a process must call this. Raises StartError if the command never started.
        """

    @abstractmethod
    def terminate(self) -> None:
        """Send SIGTERM to the command."""

    @abstractmethod
    def kill(self) -> None:
        """Kill all processes of the container."""

    @abstractmethod
    async def spawn(
        self, command: Sequence[str], streams: Sequence[int], *, tty: bool = False
    ) -> Child:
        """Start another command in the container, in a session of its own."""

    @abstractmethod
    def open_terminal(self) -> tuple[int, int]:
        """As `os.openpty`, for a terminal that has a name in the container."""

    @abstractmethod
    def open_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Open a TCP socket on the pod's network."""

    @abstractmethod
    def locate(self, host: str, port: int) -> tuple[str, int]:
        """Say where such a socket finds the pod's server for this address. Raises OSError."""

    async def execute(self, command: Sequence[str]) -> bool:
        """Run another command in the container, and say whether it succeeded."""
        if not command:
            return False
        try:
            child = await self.spawn(command, [subprocess.DEVNULL] * 3)
        except (OSError, ValueError, subprocess.SubprocessError):
            return False
        try:
            return await child.wait() == 0
        finally:
            child.kill()


Start = Callable[[Log], ContainerProcess]
"""Starts a container's command, or raises StartError."""


@dataclass(frozen=True)
class RunSpec:
    """What one run of a container is to be."""

    container: ContainerSpec
    folder: Path
    """Has the run's own `python`, `tmp` and `termination-log`."""
    command: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    workdir: Path
    has_gpus: bool


class PodRuntime(ABC):
    """The runtime's side of one pod."""

    @abstractmethod
    def attach(self) -> str:
        """Give the pod an address, and return it. Raises OSError or StartError."""

    @abstractmethod
    def expose(self, folder: Path) -> Path:
        """Return the path at which a container will find the `python` and `tmp` of `folder`."""

    @abstractmethod
    def prepare(self, run: RunSpec) -> Start:
        """Make the container's volumes ready. Raises StartError, Unavailable or OSError."""

    @abstractmethod
    def close(self) -> None:
        """Give back the pod's address and mount points."""

    # A runtime that cannot give a pod the paths, names and ports it expects changes these.

    def rewrite_command(self, words: Sequence[str]) -> Sequence[str]:
        return words

    def rewrite_variable(self, name: str, value: str) -> str:
        return value

    def rewrite_file(self, volume: PodVolume, data: bytes) -> bytes:
        return data


class Runtime(ABC):
    pod_network: str
    """The range of the pods' addresses."""

    @abstractmethod
    def for_pod(self, pod: Pod, volumes: Volumes, memory: Path) -> PodRuntime:
        """Make one pod's runtime. `memory` is the pod's folder for what should not reach a disk."""

    @abstractmethod
    def start(self, names: Names, changes: ChangeNotifier, tasks: asyncio.TaskGroup) -> None:
        """Start what all pods share. `changes` is announced when `names` has changed."""

    @abstractmethod
    def disconnect(self, node: str) -> None:
        """Cut the node's pods off from all others, or raise OSError with the reason."""

    @abstractmethod
    def reconnect(self, node: str) -> None: ...
