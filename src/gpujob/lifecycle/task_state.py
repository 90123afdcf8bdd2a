"""One task's pods: what the status says became of each, beside what is there now."""

from gpujob.api.pods.record import Pod
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import TaskStatus
from gpujob.api.units import format_indexes, parse_indexes


class TaskState:
    """One task's pods, and what the status says became of each of its indexes.

    An index is *open* from its pod's creation until it is succeeded, failed or replacing. Only an
    open index can have an incident, and the response to one closes it. That is how an incident is
    counted once, and how the controller's own deletions are none.
    """

    def __init__(self, spec: TaskSpec, stored: TaskStatus | None) -> None:
        stored = stored or TaskStatus(spec.name, spec.replicas, 0, 0, 0, 0)
        self.spec = spec
        self.name = spec.name
        self.replicas = stored.replicas
        self.created = parse_indexes(stored.created_indexes)
        self.succeeded = parse_indexes(stored.succeeded_indexes)
        self.failed = parse_indexes(stored.failed_indexes)
        self.replacing = parse_indexes(stored.replacing_indexes)
        self.completion_handled = stored.completion_handled
        self.pods: dict[int, Pod] = {}  # This attempt's, by index.

    @property
    def open(self) -> set[int]:
        return self.created - self.succeeded - self.failed

    @property
    def is_complete(self) -> bool:
        return 0 < self.replicas == len(self.succeeded)

    @property
    def containers(self) -> set[str]:
        """The names of the template's own containers."""
        return {container["name"] for container in self.spec.template["spec"]["containers"]}

    def is_open(self, index: int) -> bool:
        return index in self.created and index not in self.succeeded and index not in self.failed

    def open_pods(self) -> list[Pod]:
        """The pods of the open indexes, in order, but for those deleted before their end."""
        pods = map(self.pods.get, sorted(self.open))
        return [pod for pod in pods if pod and not (pod.deleted and pod.is_cut_short)]

    def missing(self) -> list[int]:
        """The indexes that have no pod and need one."""
        if len(self.created) == self.replicas:
            return []
        return sorted(set(range(self.replicas)) - self.created - self.replacing - self.pods.keys())

    def forget(self, indexes: set[int]) -> None:
        for fate in (self.created, self.succeeded, self.failed, self.replacing):
            fate -= indexes
        self.completion_handled &= self.is_complete

    def to_store(self) -> TaskStatus:
        phases = [pod.phase for pod in self.open_pods()]
        return TaskStatus(
            name=self.name,
            replicas=self.replicas,
            pending=phases.count("Pending"),
            running=phases.count("Running") + phases.count("Unknown"),
            succeeded=len(self.succeeded),
            failed=len(self.failed) + phases.count("Failed"),
            succeeded_indexes=format_indexes(self.succeeded),
            failed_indexes=format_indexes(self.failed),
            created_indexes=format_indexes(self.created),
            replacing_indexes=format_indexes(self.replacing),
            completion_handled=self.completion_handled and self.is_complete,
        )
