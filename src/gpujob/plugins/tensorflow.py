"""Describes the cluster to `tf.distribute`, in `TF_CONFIG`."""

from collections.abc import Iterator
from functools import cached_property

import msgspec

from gpujob.api.draft import PodDraft
from gpujob.plugins.built_in import Framework
from gpujob.plugins.edits import add_port, fits_variable, set_rank
from gpujob.plugins.hosts import addresses, shared_address
from gpujob.plugins.options import Options, Port, TaskName
from gpujob.plugins.svc import rendezvous_on

_ROLES = ("ps", "worker", "chief", "evaluator")


class TensorFlowOptions(Options, frozen=True):
    ps: TaskName = "ps"
    worker: TaskName = "worker"
    chief: TaskName = "chief"
    evaluator: TaskName = "evaluator"
    port: Port = 2222


class TensorFlow(Framework):
    options: TensorFlowOptions
    fixes_membership = True

    def implies(self) -> dict[str, list[str]]:
        return {"svc": rendezvous_on(self.options.port)}

    def problems(self) -> Iterator[str]:
        if self._is_alone:
            return
        if not self._roles:
            yield (
                f"no task has one of the roles {', '.join(_ROLES)}; "
                f"rename one, or name it with --worker={next(iter(self.job.tasks))}"
            )
        for task in self._roles:
            yield from shared_address(self.job, task)
        longest = (self._config(task.name, task.replicas - 1) for task in self.job.tasks.values())
        if not all(fits_variable("TF_CONFIG", config) for config in longest):
            yield (
                f"TF_CONFIG for {self.job.replicas} pods passes a variable's limit of 128 KiB; "
                "shorten the names of the job and its tasks, or use fewer pods"
            )

    def servers(self) -> list[str]:
        """The parameter servers, and also the workers if a chief drives them.

        Under an Estimator, workers are not servers, but training is over once the chief is done.
        """
        present = {role for task, role in self._roles.items() if self.job.tasks[task].replicas}
        serving = ("ps", "worker") if present >= {"chief", "ps"} else ("ps",)
        has_client = not present.isdisjoint({"chief", "worker"})
        return [task for task, role in self._roles.items() if has_client and role in serving]

    def edit(self, pod: PodDraft) -> None:
        super().edit(pod)
        if self._is_alone:
            return
        set_rank(pod, {"TF_CONFIG": self._config(pod.task.name, pod.index)})
        listens = self._roles.get(pod.task.name) in ("ps", "worker", "chief")
        if listens and pod.spec.get("hostNetwork"):  # Two of them must not share a node.
            add_port(pod, pod.containers, "tfjob-port", self.options.port)

    @property
    def _is_alone(self) -> bool:
        return len(self.job.tasks) == self.job.replicas == 1

    @cached_property
    def _roles(self) -> dict[str, str]:
        """Each task's role. After `--chief=worker`, that task is the chief and no worker."""
        tasks = {role: getattr(self.options, role) for role in _ROLES}
        chosen = {task: role for role, task in tasks.items() if task != role}
        return {task: chosen.get(task, task) for task in tasks.values() if task in self.job.tasks}

    @cached_property
    def _cluster(self) -> msgspec.Raw:
        cluster = {
            role: [f"{host}:{self.options.port}" for host in addresses(self.job, task)]
            for task, role in self._roles.items()
            if self.job.tasks[task].replicas
        }
        return msgspec.Raw(msgspec.json.encode(cluster))

    def _config(self, task: str, index: int) -> str:
        own = {"type": self._roles.get(task, task), "index": index}
        return msgspec.json.encode({"cluster": self._cluster, "task": own}).decode()
