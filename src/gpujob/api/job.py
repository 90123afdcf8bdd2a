"""A job in the one shape that the rest of the program reads: tasks, with no default left open."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from msgspec.structs import replace

from gpujob.api.facts.claims import DeviceClaim, amounts, claims_of
from gpujob.api.facts.gpus import count_gpus, is_gpu
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import CLUSTER_DOMAIN, SHORT_FORM_TASK, SPARE
from gpujob.api.pods.requests import Amounts, pod_requests
from gpujob.api.short_form import pod_template
from gpujob.api.types.devices import ClaimedDevices
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.spares import Assignment
from gpujob.api.types.spec import Spec, TaskSpec
from gpujob.api.types.uploads import variable_secrets

_DEFAULT_RETRIES = 3
_UNCHANGED = Assignment()


@dataclass(frozen=True)
class Job:
    """A view of a stored job. The short form appears as one task."""

    stored: GpuJob
    fixed_membership: bool = False
    """Whether each pod is told the job's size at birth, so that scaling must replace them all."""
    operator_gpus: tuple[str, ...] | None = None
    """The resources that the controller counts as GPUs too. Others go by what it has stored."""
    servers: tuple[str, ...] = ()
    """The tasks that only serve the others, and never end by themselves."""
    destinations: tuple[str, ...] = ()
    """For a job with `notify`, the names that the controller's operator has listed."""
    claimed: tuple[ClaimedDevices, ...] | None = None
    """What has just been read in its device claims. With None, the status says."""
    cluster_domain: str = CLUSTER_DOMAIN

    @property
    def name(self) -> str:
        return self.stored.metadata.name

    @property
    def namespace(self) -> str:
        return self.stored.metadata.namespace

    @property
    def uid(self) -> str:
        return self.stored.metadata.uid

    @property
    def spec(self) -> Spec:
        return self.stored.spec

    @property
    def is_short_form(self) -> bool:
        return not self.spec.tasks

    @cached_property
    def spec_tasks(self) -> dict[str, TaskSpec]:
        """The tasks by name, in the spec's order and at its sizes."""
        return {task.name: task for task in self.spec.tasks or [_short_form_task(self.spec)]}

    @cached_property
    def tasks(self) -> dict[str, TaskSpec]:
        """The same at their present sizes, which are smaller while an elastic job has shrunk."""
        if not (lacking := self.spec.total_replicas - self.replicas):
            return self.spec_tasks
        task = self.spec_tasks[self.spare_task]
        return self.spec_tasks | {task.name: replace(task, replicas=task.replicas - lacking)}

    @cached_property
    def replicas(self) -> int:
        """How many pods have a rank now."""
        size, most = self._assignment.size, self.spec.total_replicas
        return most if size is None else min(max(size, self.min_replicas), most)

    @cached_property
    def min_replicas(self) -> int:
        """The fewest pods that it goes on with. Only one task shrinks, and never to nothing."""
        most, recovery = self.spec.total_replicas, self.spec.recovery
        least = recovery.min_replicas if recovery else None
        if not least:
            return most
        return min(max(least, most - self.spec_tasks[self.spare_task].replicas + 1), most)

    @property
    def spares(self) -> int:
        return self.spec.recovery.spares if self.spec.recovery else 0

    @cached_property
    def spare_task(self) -> str:
        """The task that spares are made from, and that shrinks: the last of the largest."""
        return max(reversed(self.spec_tasks.values()), key=lambda task: task.replicas).name

    @property
    def asks_to_move_ranks(self) -> bool:
        """Whether it has `spares` or `minReplicas`, with which a pod's name is not its rank."""
        return bool(self.spares or (self.spec.recovery and self.spec.recovery.min_replicas))

    @cached_property
    def moved_ranks(self) -> dict[tuple[str, int], str]:
        """By task and index, the pods that hold a rank other than their name's."""
        return {(rank.task, rank.index): rank.pod for rank in self._assignment.moved}

    @property
    def _assignment(self) -> Assignment:
        status = self.stored.status
        if status and status.assignment and status.revision == self.revision:
            return status.assignment
        return _UNCHANGED

    @cached_property
    def gpus(self) -> int:
        return round(sum(self.gpus_held[task.name] * task.replicas for task in self.tasks.values()))

    @cached_property
    def gpus_per_pod(self) -> dict[str, int]:
        """By task, the GPUs that a pod can use, whether it asks for a resource or has claims."""
        return {
            name: self.gpus_in(task.template.get("spec") or {})
            + sum(map(self._gpus_of, self.claims[name].values()))
            for name, task in self.tasks.items()
        }

    @cached_property
    def gpus_held(self) -> dict[str, Fraction]:
        """As `gpus_per_pod`, but the GPUs of a shared claim are divided among its pods."""
        held = {task: Fraction(gpus) for task, gpus in self.gpus_per_pod.items()}
        shared = [(t, c) for t, own in self.claims.items() for c in own.values() if c.is_shared]
        pods = Counter[DeviceClaim]()
        for task, claim in shared:
            pods[claim] += self.tasks[task].replicas
        for task, claim in shared:
            held[task] -= self._gpus_of(claim) * (1 - Fraction(1, pods[claim] or 1))
        return held

    @cached_property
    def claims(self) -> dict[str, dict[str, DeviceClaim]]:
        """By task, a pod's device claims, under the names that its containers use."""
        scheduler = self.stored.status.scheduler if self.stored.status else ""
        return {name: claims_of(self.spec, task, scheduler) for name, task in self.tasks.items()}

    @cached_property
    def distinct_claims(self) -> list[DeviceClaim]:
        named = {(c.kind, c.name): c for own in self.claims.values() for c in own.values()}
        return [claim for claim in named.values() if claim.name]

    @cached_property
    def claimed_devices(self) -> tuple[ClaimedDevices, ...]:
        stored = self.stored.status.claimed_devices if self.stored.status else ()
        known = stored if self.claimed is None else self.claimed
        return (
            tuple(e for claim in self.distinct_claims for e in claim.among(known)) if known else ()
        )

    def claimed_gpus(self, task: str) -> Amounts:
        """The GPUs that each pod of the task claims for itself alone, by resource."""
        own = (claim for claim in self.claims[task].values() if not claim.is_shared)
        devices = amounts(entry for claim in own for entry in claim.among(self.claimed_devices))
        return {name: count for name, count in devices.items() if is_gpu(name, self.added_gpus)}

    def _gpus_of(self, claim: DeviceClaim) -> int:
        return count_gpus(amounts(claim.among(self.claimed_devices)), self.added_gpus)

    def main_container(self, task: str) -> Object:
        """The task's first container as it was written, which runs the user's command."""
        return main_container(self.tasks[task].template)

    @property
    def takes_input(self) -> bool:
        """Whether some task's command has a standard input to attach to."""
        return any(self.main_container(task).get("stdin") for task in self.tasks)

    def gpus_in(self, pod_spec: Object) -> int:
        return count_gpus(pod_requests(pod_spec), self.added_gpus)

    @cached_property
    def added_gpus(self) -> tuple[str, ...]:
        """The resources that this job asks for, and that are GPUs only because someone said so."""
        declared = self.operator_gpus
        if declared is None:
            declared = self.stored.status.gpu_resources if self.stored.status else ()
        if self.spec.gpu_resource:
            declared = (*declared, self.spec.gpu_resource)
        if not declared:
            return ()
        pods = (task.template.get("spec") or {} for task in self.tasks.values())
        asked = {resource for pod in pods for resource in pod_requests(pod)}
        asked |= {entry.resource for entry in self.claimed_devices}
        return tuple(sorted(name for name in asked.intersection(declared) if not is_gpu(name)))

    @cached_property
    def min_available(self) -> int:
        return self.spec.min_available or sum(task.minimum for task in self.tasks.values())

    @cached_property
    def max_retry(self) -> int:
        if self.spec.max_retry is not None:
            return self.spec.max_retry
        lists = [self.spec.policies, *(task.policies for task in self.tasks.values())]
        restarts = any(policy.action.restarts for policies in lists for policy in policies)
        return _DEFAULT_RETRIES if restarts else 0

    @cached_property
    def is_gang(self) -> bool:
        scheduling = self.spec.scheduling
        if scheduling and scheduling.scheduling_policy:
            return not scheduling.is_basic
        return self.spec.total_replicas > 1

    @cached_property
    def revision(self) -> str:
        """A hash of the fields whose edit starts a new run."""
        spec = self.spec
        command = spec.command if spec.first_command is None else spec.first_command
        short = fingerprint([spec.image, command, spec.gpus]) if self.is_short_form else ""
        return fingerprint([short, spec.run]) if spec.run else short

    @property
    def snapshot(self) -> str:
        return self.spec.code.digest if self.spec.code else ""

    @cached_property
    def program(self) -> str:
        """A hash of the fields whose edit starts a new attempt, in the same run and pods."""
        spec = self.spec
        parts = [self.snapshot, spec.first_command is not None and spec.command, spec.setup_run]
        return fingerprint(parts) if any(parts) else ""

    @cached_property
    def pod_revision(self) -> str:
        """A hash of the fields whose edit replaces every pod."""
        return fingerprint([self.revision, self.layout([t.replicas for t in self.tasks.values()])])

    @cached_property
    def variable_secrets(self) -> list[str]:
        return variable_secrets(task.template for task in self.tasks.values())

    def resized(self, replicas: dict[str, int]) -> "Job":
        """The same job with these sizes for its tasks."""
        spec = self.spec
        if self.is_short_form:
            spec = replace(spec, replicas=replicas[SHORT_FORM_TASK])
        else:
            tasks = (replace(t, replicas=replicas.get(t.name, t.replicas)) for t in spec.tasks)
            spec = replace(spec, tasks=tuple(tasks))
        return dataclasses.replace(self, stored=replace(self.stored, spec=spec))

    def layout(self, replicas: list[int]) -> list[int]:
        """As much of the tasks' sizes as a pod's name or variables depend on."""
        if self.fixed_membership:
            return replicas
        return [1] if self.is_short_form and replicas == [1] else []

    def pod_name(self, task: str, index: int) -> str:
        """The pod that holds this rank now."""
        return self.moved_ranks.get((task, index)) or self.own_pod_name(task, index)

    def own_pod_name(self, task: str, index: int) -> str:
        """The pod that is named after this rank."""
        if self.is_short_form and self.spec.total_replicas == 1:
            return self.name
        return f"{self.name}-{task}-{index}"

    def spare_name(self, number: int) -> str:
        return f"{self.name}-{SPARE}-{number}"

    def with_assignment(self, assignment: Assignment | None) -> "Job":
        """The same job, as it is once its status has this assignment."""
        if not (status := self.stored.status):
            return self
        status = replace(status, assignment=assignment)
        return dataclasses.replace(self, stored=replace(self.stored, status=status))


def main_container(template: Object) -> Object:
    """A pod template's first container. It is empty if an unchecked template has none."""
    containers: list[Object] = (template.get("spec") or {}).get("containers") or [{}]
    return containers[0]


def dependencies(task: TaskSpec) -> tuple[str, ...]:
    return task.depends_on.name if task.depends_on else ()


def _short_form_task(spec: Spec) -> TaskSpec:
    template = pod_template(spec)
    return TaskSpec(name=SHORT_FORM_TASK, template=template, replicas=spec.total_replicas)
