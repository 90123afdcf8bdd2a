"""Which back end serves a job, and how its pods are handed to that one's scheduler."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.gang import features
from gpujob.gang.backend import Backend, GroupPlan, GroupState, names_own_group
from gpujob.gang.kinds import Kind
from gpujob.gang.registry import BACKENDS

AUTO = "auto"
NO_GANGS = BACKENDS["none"]
_DEFAULT_SCHEDULER = "default-scheduler"
_VOLCANO = "volcano"  # Jobs that were written for Volcano name it, and must run without it too.
_DETECTABLE = [backend for backend in BACKENDS.values() if any(backend.kinds)]
_BUILT_IN = [backend for backend in _DETECTABLE if not backend.scheduler_name]


@dataclass(frozen=True)
class Choice:
    backend: Backend
    kinds: tuple[Kind, ...] | None
    """None if the cluster does not serve what a back end that `--gang` demands needs."""

    def arrange(self, job: Job, state: GroupState) -> GroupPlan:
        backend = self.backend
        if self.kinds is None:
            needed = backend.kinds[-1][0]
            group = needed.api_version.partition("/")[0]
            return GroupPlan(
                hold=Waiting(WaitReason.KIND_NOT_SERVED, needed.kind, group, system=backend.name)
            )
        group_plan = backend.arrange(job, replace(state, kinds=self.kinds))

        def join(pod: PodDraft) -> None:
            if self.replaces_volcano(job) and pod.spec.get("schedulerName") == _VOLCANO:
                del pod.spec["schedulerName"]
            if backend.scheduler_name:
                pod.spec.setdefault("schedulerName", backend.scheduler_name)
            group_plan.join(pod)
            features.add_claims(pod, features.claims_of(job, pod.task.name))

        return replace(group_plan, join=join)

    def replaces_volcano(self, job: Job) -> bool:
        return self.backend.scheduler_name != _VOLCANO and _VOLCANO in scheduler_names(job)


def scheduler_names(job: Job) -> list[str]:
    pods = (task.template.get("spec", {}) for task in job.tasks.values())
    names = (pod.get("schedulerName") or job.spec.scheduler_name for pod in pods)
    return list(dict.fromkeys(filter(None, names)))


def candidates(job: Job, mode: str) -> list[Backend]:
    """The back ends that may serve the job, best first.

    The last is used whatever the cluster serves.
    """
    if mode != AUTO:
        return [BACKENDS[mode]]
    names = scheduler_names(job)
    named = [b for name in names for b in BACKENDS.values() if b.scheduler_name == name]
    if names_own_group(job) or names == [_DEFAULT_SCHEDULER]:
        return [*_BUILT_IN, NO_GANGS]
    if names == [_VOLCANO]:
        return [*named, *_BUILT_IN, NO_GANGS]
    if names:
        renamed = [backend for backend in _DETECTABLE if backend.may_be_renamed]
        return [*(named or renamed + _BUILT_IN), NO_GANGS]
    wants_queue = job.spec.queue or job.spec.network_topology
    queued = [backend for backend in _DETECTABLE if wants_queue and backend.has_queues]
    # One pod needs no gang, so it is not sent to a scheduler that it did not ask for.
    return [*queued, *(_DETECTABLE if job.is_gang else _BUILT_IN), NO_GANGS]


def from_onwards(job: Job, name: str) -> list[Backend]:
    """The candidates of `auto`, less those that come before the named one."""
    unique = {backend.name: backend for backend in candidates(job, AUTO)}
    return list(unique.values())[list(unique).index(name) if name in unique else 0 :]


def may_move_on(job: Job, mode: str) -> bool:
    """Whether the job may leave a scheduler that does not answer for the next candidate.

    One that names a queue stays, since Volcano is also silent when that queue does not exist.
    """
    is_open = scheduler_names(job) in ([], [_VOLCANO]) and job.spec.queue in (None, "default")
    return mode == AUTO and is_open


def choose(backends: list[Backend], served: Collection[Kind]) -> Choice:
    choices = [Choice(backend, backend.usable_kinds(served)) for backend in backends]
    return next((choice for choice in choices if choice.kinds is not None), choices[-1])


def choose_offline(job: Job, mode: str) -> Choice:
    """Choose a back end as on a cluster that has only what `mode` or `schedulerName` asks for."""
    backends, names = candidates(job, mode), scheduler_names(job)
    asked = (b for b in backends if b.name == mode or b.scheduler_name in names)
    return choose(backends, [kind for backend in asked for kind in backend.kinds[0]])
