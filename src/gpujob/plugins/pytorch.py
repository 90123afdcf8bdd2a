"""Makes one PyTorch training of all pods, whatever the launcher and the library, with no flags."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft, literal
from gpujob.api.facts.gpus import is_gpu
from gpujob.api.model import Object
from gpujob.plugins.built_in import Framework
from gpujob.plugins.commands import command_of, set_command
from gpujob.plugins.containers import may_have_gpu, own_value
from gpujob.plugins.edits import add_port, set_env, set_rank
from gpujob.plugins.hosts import Ranks, template_spec
from gpujob.plugins.launchers import Trainer, whole_number
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on

_DEFAULT_PORT = 23456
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
    port: Port = 0
    """Left out, it is the template's `MASTER_PORT`, or else the default."""
    wait_master_enabled: bool = False
    wait_master_timeout: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 300
    wait_master_image: Annotated[str, Meta(min_length=1)] = "busybox:1.36.1"


class PyTorch(Framework):
    options: PyTorchOptions
    fixes_membership = True

    def implies(self) -> dict[str, list[str]]:
        return {"svc": [*rendezvous_on(self._port), "--host-lists=auto"]}

    def problems(self) -> Iterable[str]:
        return self._ranks.problems()

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        for (task, container), trainer in self._trainers.items():
            where = "" if self.job.is_short_form else f"task {task}, container {container}: "
            yield from (f"{where}{text}" for text in dict.fromkeys(trainer.warnings()))

    def edit(self, pod: PodDraft) -> None:
        super().edit(pod)
        if not (master := self._ranks.leader_address):
            return
        port, size = self._port, self._ranks.size
        rank = self._ranks.of(pod.task.name, pod.index)
        add_port(pod, pod.containers, "pytorchjob-port", port, listens=rank == 0)
        set_rank(pod, {"MASTER_ADDR": master, "MASTER_PORT": port, "WORLD_SIZE": size})
        if rank is None:
            return
        set_rank(pod, {"RANK": rank})
        set_env(pod.all_containers, {"NODE_RANK": rank}, override=False)
        # torchrun takes these as its flags' defaults, and gives each process its own RANK.
        flags: dict[str, str | int] = {
            "PET_MASTER_ADDR": master,
            "PET_MASTER_PORT": port,
            "PET_NNODES": size,
            "PET_NODE_RANK": rank,
        }
        for container in pod.containers:
            trainer = self._trainers[pod.task.name, container["name"]]
            set_env([container], flags | trainer.variables, override=False)
            if trainer.wired_command != trainer.command:
                set_command(container, trainer.wired_command)
        if self.options.wait_master_enabled and rank > 0:
            self._wait_for(master, pod)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.job, self.options.master, self.options.worker)

    @cached_property
    def _containers(self) -> list[tuple[str, Object]]:
        """The regular containers of the tasks that have ranks, each with its task."""
        return [
            (task, container)
            for task in self.job.tasks
            if task in (self.options.master, self.options.worker)
            for container in template_spec(self.job, task).get("containers", ())
        ]

    @cached_property
    def _port(self) -> int:
        """The port of rank 0. It must be known here, as the NetworkPolicy keeps it private."""
        own = {own_value(container, "MASTER_PORT") for _, container in self._containers} - {None}
        agreed = whole_number(own.pop()) if len(own) == 1 else None
        return self.options.port or (agreed if agreed and agreed < 2**16 else _DEFAULT_PORT)

    @cached_property
    def _trainers(self) -> dict[tuple[str, str], Trainer]:
        return {(task, c["name"]): self._trainer(task, c) for task, c in self._containers}

    def _trainer(self, task: str, container: Object) -> Trainer:
        # A container sees only the GPUs that it asked for itself.
        gpus = self.job.gpus_in({"containers": [container]})
        claimed = self._claimed_gpus(task, container)
        gpus += claimed or 0
        annotations = self.job.tasks[task].template.get("metadata", {}).get("annotations", {})
        on_cpus = (own_value(container, "ACCELERATE_USE_CPU") or "").lower() in ("1", "true")
        is_uncounted = not gpus and not on_cpus and may_have_gpu(container, annotations)
        claims_some = claimed is None and not on_cpus
        return Trainer(
            command_of(container),
            pods=self._ranks.size,
            gpus=None if is_uncounted or claims_some else gpus,
            own_processes=own_value(container, "PET_NPROC_PER_NODE"),
            claims_some_gpus=claims_some,
        )

    def _claimed_gpus(self, task: str, container: Object) -> int | None:
        """The GPUs in the claims that the container uses. None if only its node can tell."""
        job, total = self.job, 0
        for used in (container.get("resources") or {}).get("claims") or ():
            if not (claim := job.claims[task].get(used["name"])):
                continue
            if not (entries := claim.among(job.claimed_devices)):
                return None
            for entry in entries:
                is_used = used.get("request", "") in ("", entry.request)
                if is_used and is_gpu(entry.resource, job.added_gpus):
                    if entry.varies:
                        return None
                    total += entry.count
        return total

    def _wait_for(self, master: str, pod: PodDraft) -> None:
        containers = pod.spec.setdefault("initContainers", [])
        if any(container["name"] == _WAIT_CONTAINER for container in containers):
            return
        arguments = [master, str(self._port), str(self.options.wait_master_timeout)]
        command = ["sh", "-c", _WAIT_SCRIPT, _WAIT_CONTAINER, *arguments]
        containers.append(
            {
                "name": _WAIT_CONTAINER,
                "image": self.options.wait_master_image,
                "command": [literal(word) for word in command],
            }
        )
