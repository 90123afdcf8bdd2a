"""Tells each pod what `jax.distributed.initialize` needs. A pod is one JAX process."""

from collections.abc import Iterable
from functools import cached_property

from gpujob.api.draft import PodDraft
from gpujob.plugins.built_in import Framework
from gpujob.plugins.edits import add_port, set_rank
from gpujob.plugins.hosts import Ranks
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on


class JaxOptions(Options, frozen=True):
    master: TaskName = "master"
    worker: TaskName = "worker"
    port: Port = 1234


class Jax(Framework):
    options: JaxOptions
    fixes_membership = True

    def implies(self) -> dict[str, list[str]]:
        return {"svc": [*rendezvous_on(self.options.port), "--host-lists=auto"]}

    def problems(self) -> Iterable[str]:
        return self._ranks.problems()

    def edit(self, pod: PodDraft) -> None:
        super().edit(pod)
        if (rank := self._ranks.of(pod.task.name, pod.index)) is None:
            return
        variables: dict[str, str | int] = {
            "JAX_COORDINATOR_ADDRESS": f"{self._ranks.leader_address}:{self.options.port}",
            "JAX_NUM_PROCESSES": self._ranks.size,
            "JAX_PROCESS_ID": rank,
        }
        set_rank(pod, variables)
        if rank == 0:
            add_port(pod, pod.containers, "jaxjob-port", self.options.port)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.job, self.options.master, self.options.worker)
