"""The names by which a job's pods reach each other, and the ranks that frameworks give them."""

import re
from collections.abc import Iterator

from gpujob.api.job import Job
from gpujob.api.model import DNS_LABEL, PATTERN_NAMES, Object
from gpujob.api.names import MAX_NAME_LENGTH


def template_spec(job: Job, task: str) -> Object:
    return job.tasks[task].template.get("spec") or {}


def fixed_hostname(job: Job, task: str) -> str | None:
    return template_spec(job, task).get("hostname") or None


def subdomain(job: Job, task: str) -> str:
    return template_spec(job, task).get("subdomain") or job.name


def address(job: Job, task: str, index: int) -> str:
    return f"{fixed_hostname(job, task) or job.pod_name(task, index)}.{subdomain(job, task)}"


def addresses(job: Job, task: str) -> list[str]:
    """The addresses of a task's pods, each once: pods that share a hostname share one."""
    replicas = job.tasks[task].replicas
    count = min(replicas, 1) if fixed_hostname(job, task) else replicas
    return [address(job, task, index) for index in range(count)]


def malformed_names(job: Job) -> Iterator[str]:
    """Invalid host names, found before they are written into files and commands."""
    for task in job.tasks:
        for field in ("hostname", "subdomain"):
            name = template_spec(job, task).get(field)
            if name and not (len(name) <= MAX_NAME_LENGTH and re.fullmatch(DNS_LABEL, name)):
                yield (
                    f"the {field} of task {task} must be at most {MAX_NAME_LENGTH} "
                    f"{PATTERN_NAMES[DNS_LABEL]}"
                )


def shared_address(job: Job, task: str) -> Iterator[str]:
    """A problem if a task's pods share one hostname, where a framework must tell them apart."""
    if job.tasks[task].replicas > 1 and fixed_hostname(job, task):
        yield f"the pods of task {task} need an address each; remove hostname from its template"


class Ranks:
    """Numbers the pods of some tasks from 0, task after task. Absent tasks are passed over."""

    def __init__(self, job: Job, *tasks: str) -> None:
        self._job = job
        self._wanted = dict.fromkeys(tasks)
        self._first: dict[str, int] = {}
        self.size = 0
        for task in self._wanted:
            if task in job.tasks:
                self._first[task] = self.size
                self.size += job.tasks[task].replicas
        self._leader = next((task for task in self._first if job.tasks[task].replicas), None)
        self.leader_address = address(job, self._leader, 0) if self._leader else None
        """Where rank 0 is, unless the tasks are scaled to nothing."""

    def of(self, task: str, index: int) -> int | None:
        return self._first[task] + index if task in self._first else None

    def problems(self) -> Iterator[str]:
        """Why the pods could not meet at rank 0."""
        if not self._first:
            yield (
                f"the job has no task named {' or '.join(self._wanted)}; "
                f"rename one, or name it with --worker={next(iter(self._job.tasks))}"
            )
        if self._leader:
            yield from shared_address(self._job, self._leader)
