"""Everything that `why` knows about a job and its surroundings, at one moment."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from gpujob.api.facts.dependencies import unmet_dependencies
from gpujob.api.facts.gpus import is_gpu
from gpujob.api.facts.phases import NO_STATUS
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.stacks import Breakpoint, PodStacks
from gpujob.api.reasons.waiting import SchedulerMessage, Waiting
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import Phase, Status
from gpujob.api.units import parse_indexes
from gpujob.capacity import Demand
from gpujob.capacity.nodes import Node, PlacedPod
from gpujob.capacity.scheduler_message import parse_scheduler_message
from gpujob.sdk.insight.formatting import duration
from gpujob.sdk.insight.progress.tracker import NotFinite


@dataclass(frozen=True)
class LastLine:
    pod: Pod
    time: datetime | None
    """None if its log is empty."""
    text: str = ""
    is_report: bool = False
    """Whether the supervisor has since reported. Then `time` is when the ranks last advanced."""


@dataclass(frozen=True)
class Evidence:
    """The input of every finding.

    What the user may not read, or what does not matter to this job, is None or empty.
    """

    job: Job
    now: datetime
    context_namespace: str = "default"
    pods: Sequence[Pod] | None = None
    """Those of the current attempt."""
    pod_specs: Mapping[str, Object] = field(default_factory=dict)
    """By task: the spec of an unplaced pod, with what admission has added to the template."""
    nodes: Sequence[Node] | None = None
    hidden: str = "nodes"
    """If `nodes` is None, what the user may not list."""
    placed_pods: Sequence[PlacedPod] = ()
    sees_all_pods: bool = False
    waiting_jobs: Sequence[Job] = ()
    quota: Object | None = None
    """The ResourceQuota that refused the job's pods."""
    claims: Mapping[str, Object | None] = field(default_factory=dict)
    """The job's claims, by name. None for one that does not exist."""
    events: Mapping[str, str] = field(default_factory=dict)
    """The latest message about a pod or claim, by `Kind/name`."""
    last_lines: Sequence[LastLine] = ()
    stacks: Sequence[Sequence[PodStacks]] = ()
    """Of a job that has gone silent: its ranks' stacks, read twice with a pause between."""
    breakpoints: Sequence[Breakpoint] = ()
    not_finite: NotFinite | None = None
    queue: Object | None = None
    """The queue that the job waits in, or the parent that holds that queue's quota."""
    queue_is_missing: bool = False
    younger_jobs: frozenset[str] = frozenset()
    """The UIDs of the jobs that were submitted after this one."""
    sees_all_jobs: bool = True
    """False where there are so many that `waiting_jobs` and `younger_jobs` hold only some."""

    @property
    def status(self) -> Status:
        return self.job.stored.status or NO_STATUS

    @property
    def waiting(self) -> Waiting:
        """Why the job waits. The reason is empty if the status gives none."""
        return self.status.waiting or Waiting("")

    @cached_property
    def pending(self) -> list[Pod]:
        return [pod for pod in self.pods or () if pod.phase == "Pending" and not pod.deleted]

    @cached_property
    def unplaced(self) -> list[Pod]:
        return [pod for pod in self.pending if not pod.node]

    @cached_property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods or () if pod.phase == "Running" and not pod.deleted]

    @cached_property
    def scheduler(self) -> SchedulerMessage:
        """The scheduler's message, from a pod or else from the job's status. It may be empty."""
        said = (parse_scheduler_message(p.unplaced.message) for p in self.unplaced if p.unplaced)
        return next(said, self.waiting.scheduler or SchedulerMessage(""))

    @cached_property
    def wanted(self) -> Demand:
        """All the pods that should be running now."""
        free = [name for name, task in self.job.tasks.items() if not self.awaited(task)]
        left = Quorum.of(self.job, self.status, free).unfinished
        return Demand.all_of(self.job, {name: left[name] for name in free}, self.pod_specs)

    @cached_property
    def gang(self) -> Demand:
        """The pods that must be placed together."""
        quorum = Quorum.of(self.job, self.status, self.wanted.pods)
        return Demand.of(self.job, quorum, self.pod_specs)

    @cached_property
    def single_pods(self) -> dict[str, Demand]:
        """One pod of each task that is wanted."""
        return {t: Demand.all_of(self.job, {t: 1}, self.pod_specs) for t in self.wanted.pods}

    @cached_property
    def gpu_resources(self) -> list[str]:
        asked = {name for shape in self.wanted.shapes.values() for name in shape.requests}
        return sorted(name for name in asked if is_gpu(name, self.job.added_gpus))

    def foremost(self, resources: Iterable[str]) -> str:
        """The first that is a GPU, or else the first. Empty if there is none."""
        return min(resources, key=lambda name: name not in self.gpu_resources, default="")

    @cached_property
    def created(self) -> dict[str, int]:
        """How many pods each task has had created in this attempt."""
        return {task.name: len(parse_indexes(task.created_indexes)) for task in self.status.tasks}

    @property
    def seeks_nodes(self) -> bool:
        """Whether pods are unplaced, or would be if they were created."""
        tasks = self.job.tasks
        all_exist = all(self.created.get(t, 0) >= tasks[t].replicas for t in self.wanted.pods)
        has_pods = any(not pod.deleted for pod in self.pods or ())
        to_come = self.status.phase is Phase.PENDING and not all_exist and not has_pods
        refused = self.unplaced or self.scheduler.message
        return self.status.phase.is_active and bool(refused or to_come)

    def awaited(self, task: TaskSpec) -> dict[str, int]:
        """The tasks that hold this one back, each with how many of its pods meet the condition."""
        if not task.depends_on or self.created.get(task.name):
            return {}
        succeeded = Counter({stored.name: stored.succeeded for stored in self.status.tasks})
        ready = Counter(pod.task for pod in self.running if pod.ready)
        if self.pods is None:
            ready = Counter({stored.name: stored.running for stored in self.status.tasks})
        return unmet_dependencies(self.job, task, succeeded.__getitem__, ready.__getitem__)

    def since(self, time: datetime) -> str:
        return duration(self.now - time)

    def until(self, time: datetime) -> str:
        return duration(time - self.now)

    def scale_command(self, replicas: int) -> str:
        """The command that scales the job, or nothing if that alone would not shrink its gang."""
        job = self.job
        [task, *others] = job.tasks.values()
        gang = job.spec.scheduling.gang if job.spec.scheduling else None
        pinned = job.spec.min_available or task.min_available or task.partition_policy
        if not replicas or not job.is_gang or others or pinned or (gang and gang.min_count):
            return ""
        return self.command(f"gpujob scale {job.name} --replicas {replicas}")

    def command(self, text: str) -> str:
        """A command line that acts in the job's namespace."""
        if self.job.namespace == self.context_namespace:
            return text
        program, _, arguments = text.partition(" ")
        return f"{program} -n {self.job.namespace} {arguments}"
