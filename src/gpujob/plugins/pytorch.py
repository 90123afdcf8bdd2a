"""Lets `torchrun` and `init_process_group` find the other ranks, with no flags."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft, literal
from gpujob.plugins.base import Plugin
from gpujob.plugins.edits import add_port, set_env
from gpujob.plugins.hosts import Ranks, template_spec
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on

_WAIT_CONTAINER = "wait-for-master"
# Host, port and seconds are arguments, so that the shell never reads them as code.
_WAIT_SCRIPT = """\
deadline=$(($(date +%s) + $3))
until nc -z -w 2 "$1" "$2"; do
  if [ "$(date +%s)" -ge "$deadline" ]; then
    echo "$1:$2 did not answer within $3 seconds" >&2
    exit 1
  fi
  sleep 2
done
"""


class PyTorchOptions(Options, frozen=True):
    master: TaskName = "master"
    worker: TaskName = "worker"
    port: Port = 23456
    wait_master_enabled: bool = False
    wait_master_timeout: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 300
    wait_master_image: Annotated[str, Meta(min_length=1)] = "busybox:1.36.1"


class PyTorch(Plugin):
    options: PyTorchOptions
    fixes_membership = True

    def implies(self) -> dict[str, list[str]]:
        return {"svc": [*rendezvous_on(self.options.port), "--host-lists=auto"]}

    def problems(self) -> Iterable[str]:
        return self._ranks.problems()

    def edit(self, pod: PodDraft) -> None:
        if not (master := self._ranks.leader_address):
            return
        port, size = self.options.port, self._ranks.size
        add_port(pod, pod.containers, "pytorchjob-port", port)
        set_env(pod.containers, {"MASTER_ADDR": master, "MASTER_PORT": port, "WORLD_SIZE": size})
        _share_memory(pod)
        if (rank := self._ranks.of(pod.task.name, pod.index)) is None:
            return
        set_env(pod.containers, {"RANK": rank})
        for container in pod.containers:
            # torchrun takes these as its flags' defaults, and gives each process its own RANK.
            flags: dict[str, str | int] = {
                "PET_MASTER_ADDR": master,
                "PET_MASTER_PORT": port,
                "PET_NNODES": size,
                "PET_NODE_RANK": rank,
                "PET_NPROC_PER_NODE": self._processes[pod.task.name, container["name"]],
            }
            set_env([container], flags, override=False)
        if self.options.wait_master_enabled and rank > 0:
            self._wait_for(master, pod)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.job, self.options.master, self.options.worker)

    @cached_property
    def _processes(self) -> dict[tuple[str, str], int]:
        """By task and container: a container sees only the GPUs that it asked for itself."""
        return {
            (task, container["name"]): self.job.gpus_in({"containers": [container]}) or 1
            for task in self.job.tasks
            for container in template_spec(self.job, task)["containers"]
        }

    def _wait_for(self, master: str, pod: PodDraft) -> None:
        containers = pod.spec.setdefault("initContainers", [])
        if any(container["name"] == _WAIT_CONTAINER for container in containers):
            return
        arguments = [master, str(self.options.port), str(self.options.wait_master_timeout)]
        command = ["sh", "-c", _WAIT_SCRIPT, _WAIT_CONTAINER, *arguments]
        containers.append(
            {
                "name": _WAIT_CONTAINER,
                "image": self.options.wait_master_image,
                "command": [literal(word) for word in command],
            }
        )


def _share_memory(pod: PodDraft) -> None:
    """A container's own /dev/shm has 64 MiB, which data loaders and NCCL soon fill."""
    mounts = (mount for c in pod.containers for mount in c.get("volumeMounts", ()))
    if pod.spec.get("hostIPC") or any(m["mountPath"].rstrip("/") == "/dev/shm" for m in mounts):
        return
    volume = {"name": "gpujob-shm", "emptyDir": {"medium": "Memory"}}
    pod.add_volume(volume, {"mountPath": "/dev/shm"}, pod.containers)
