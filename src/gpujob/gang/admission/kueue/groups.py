"""Which pod group each pod joins, and when a group is over."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job, dependencies
from gpujob.api.model import fingerprint
from gpujob.api.pods.record import Pod
from gpujob.api.pods.requests import pod_requests
from gpujob.api.quorum import Quorum
from gpujob.api.types.status import Status
from gpujob.gang.admission.kueue import names
from gpujob.gang.backend import template_labels, unique_name

_MOST_ROLES = 8  # In a Workload, for older releases.


@dataclass
class KueueGroup:
    name: str
    size: int
    free: int
    """How many more members it takes. Kueue would delete any others."""
    roles: dict[str, str]
    """The role hash of each task's pods. Kueue derives a missing one from the pod's spec."""
    added: set[str] = field(default_factory=set)  # By name: a dry run drafts a pod twice.

    def add(self, pod: PodDraft) -> None:
        if pod.name not in self.added and len(self.added) >= self.free:
            return
        self.added.add(pod.name)
        pod.labels[names.GROUP] = self.name
        pod.annotations[names.SIZE] = str(self.size)
        if role := self.roles.get(pod.task.name):
            pod.annotations.setdefault(names.ROLE, role)
        # Topology placement keeps neighbouring ranks close. It refuses an index past the size.
        if pod.index < self.size:
            pod.labels[names.INDEX] = str(pod.index)


def roles(job: Job) -> dict[str, str]:
    """By task, the role hash for its pods. Empty if the job has too many tasks for that.

    Kueue's own hash changes when a pod avoids a node, and Kueue never ungates an unknown role.
    """
    if len(job.tasks) > _MOST_ROLES:
        return {}
    requests = {name: pod_requests(task.template["spec"]) for name, task in job.tasks.items()}
    return {name: f"{name[:40]}-{fingerprint(needs)}" for name, needs in requests.items()}


def stages(job: Job) -> dict[str, str]:
    """By task, a key that is the same for those that are admitted together."""
    is_labelled = job.stored.metadata.labels.get(names.QUEUE_LABEL)
    found = {}
    for name, task in job.tasks.items():
        labels = {} if is_labelled else template_labels(task)
        if names.GROUP in labels:  # Its user makes the groups.
            continue
        # A task that waits for another gets a group of its own, and so does each queue. A group is
        # admitted only once all its pods exist, and has one queue.
        queue = labels.get(names.QUEUE_LABEL)
        found[name] = name if dependencies(task) else f"queue/{queue}" if queue else ""
    return found


def is_partly_finished(job: Job) -> bool:
    """Whether a group has both succeeded and running pods, which Kueue may take for unready."""
    status, stage_of = job.stored.status, stages(job)
    if not (status and status.phase.is_active and job.is_gang):
        return False
    tasks = [task for task in status.tasks if task.name in stage_of]
    running = {stage_of[task.name] for task in tasks if task.running}
    return any(task.succeeded and stage_of[task.name] in running for task in tasks)


def groups_by_task(
    job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
) -> dict[str, KueueGroup]:
    """Kueue's pod group for each task.

    `pods` are those of this attempt, and any that holds its place in the queue.
    """
    stage_of, ours = stages(job), roles(job)
    sizes: Counter[str] = Counter()
    for task, count in Quorum.of(job, status, starting).unfinished.items():
        if task in stage_of:
            sizes[stage_of[task]] += count
    # Find the groups that still have a member, so that a replacement takes its predecessor's place
    # and quota. With no member left, the Workload is on its way out, and would take newcomers with
    # it.
    by_stage: dict[str, KueueGroup] = {}
    for pod in pods:
        holds_place = status is not None and pod.attempt < status.attempt
        if (stage := stage_of.get(pod.task)) is None or (pod.deleted and not holds_place):
            continue
        if (member := pod.queued) and member.held and member.group:
            if stage not in by_stage:
                known = ours if member.role.startswith(f"{pod.task[:40]}-") else {}
                by_stage[stage] = KueueGroup(member.group, member.size, member.size, known)
            by_stage[stage].free -= not holds_place
        elif not pod.has_ended:  # It started before the job was given a queue.
            sizes[stage] -= 1
    run: list[object] = [0, 0, 0, None]
    if status:
        given = status.given_back.retry_at if status.given_back else None
        run = [status.attempt, status.retry_count, status.disruption_count, given]
    for stage, size in sizes.items():
        fresh = KueueGroup(unique_name(job, stage, *run), max(1, size), max(1, size), ours)
        by_stage.setdefault(stage, fresh)
    return {task: by_stage[stage] for task, stage in stage_of.items()}


def pods_to_mark_last(pods: Collection[Pod], attempt: int | None) -> list[Pod]:
    """One ended pod of each group that is over, but keeps its quota for replacements.

    `attempt` is the one that is going on, if any. Deleting the Workload would free the quota too,
    but Kueue would then delete the failed pod that the user wants to look at.
    """
    open_groups: dict[str, Pod] = {}
    closed = set()
    for pod in pods:
        if pod.queued and pod.queued.group and not pod.deleted and pod.attempt != attempt:
            if pod.queued.last:
                closed.add(pod.queued.group)
            elif pod.has_ended and pod.queued.held:
                open_groups.setdefault(pod.queued.group, pod)
    return [pod for group, pod in open_groups.items() if group not in closed]
