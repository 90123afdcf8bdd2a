"""Apache YuniKorn: no object. Every pod describes the gang, and placeholders reserve its room."""

from functools import cache

import msgspec

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.requests import pod_requests
from gpujob.api.quorum import Quorum, quantities
from gpujob.gang import features
from gpujob.gang.backend import Backend, GroupPlan, GroupState, unique_name
from gpujob.gang.features import Feature

_PREFIX = "yunikorn.apache.org/"
# The fields that a placeholder copies. It is of use only on a node that the real pod accepts.
_PLACEMENT = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    members = Quorum.of(job, state.status, state.starting).members() if job.is_gang else {}

    @cache
    def task_groups() -> str:
        groups = [_task_group(job, state, task, count) for task, count in members.items()]
        return msgspec.json.encode(groups).decode()

    def join(pod: PodDraft) -> None:
        # An application gets placeholders once, so each attempt is a new one.
        pod.labels[f"{_PREFIX}app-id"] = unique_name(job, pod.attempt)
        if job.spec.queue:
            pod.labels[f"{_PREFIX}queue"] = job.spec.queue
        if members:
            pod.annotations[f"{_PREFIX}task-groups"] = task_groups()
            # The default, Soft, gives up the gang after a timeout and places pods one by one.
            parameters = f"{_PREFIX}schedulingPolicyParameters"
            pod.annotations.setdefault(parameters, "gangSchedulingStyle=Hard")
        if pod.task.name in members:
            pod.annotations[f"{_PREFIX}task-group-name"] = pod.task.name

    honoured = {Feature.QUEUE, *features.task_minimums_if_kept(job)}
    return GroupPlan(join, ignored=features.ignored(job, honoured))


def _task_group(job: Job, state: GroupState, task: str, count: int) -> Object:
    """A task's entry in YuniKorn's annotation, with the requests of its whole pod.

    Sidecars count, since YuniKorn releases a placeholder that is smaller than its pod.
    """
    pod = state.previews.get(task) or job.tasks[task].template["spec"]
    placement = {field: pod[field] for field in _PLACEMENT if pod.get(field)}
    resources = quantities(pod_requests(pod))
    return {"name": task, "minMember": count, "minResource": resources, **placement}


BACKEND = Backend(
    "yunikorn",
    "YuniKorn",
    _arrange,
    preference=50,
    scheduler_name="yunikorn",
    places_anew=True,
    previews_pods=True,
)
