"""The coscheduling plugin of scheduler-plugins: one PodGroup, which pods join by a label."""

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.gang import features
from gpujob.gang.backend import (
    Backend,
    GroupPlan,
    GroupState,
    inherited_metadata,
    manifest,
    unique_name,
)
from gpujob.gang.kinds import Kind, Permission

_POD_GROUP = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup")


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    found = next(iter(state.found), {})
    name = found["metadata"]["name"] if found else unique_name(job)
    size = 1 if _has_latecomers(job, state) else Quorum.of(job, state.status, state.starting).size
    # No minResources: pods that it refuses cannot preempt, and wait minutes after room is made.
    # An earlier release's become zero, since an apply cannot remove them.
    before = found.get("spec", {}).get("minResources", {})
    spec = {"minMember": size, "minResources": dict.fromkeys(before, "0")}

    group = manifest(_POD_GROUP, name, spec)
    group["metadata"] |= inherited_metadata(job)

    def join(pod: PodDraft) -> None:
        pod.labels["scheduling.x-k8s.io/pod-group"] = name

    return GroupPlan(
        join,
        [group],
        # The group's status only counts pods. The scheduler gives its reasons on them.
        waiting=Waiting(WaitReason.GROUP_PENDING, "PodGroup", name, system="coscheduling"),
        ignored=features.ignored(job, ()),
    )


def _has_latecomers(job: Job, state: GroupState) -> bool:
    """Whether pods were refused that are to join running ones, and so must be let in one by one.

    The scheduler refuses a pod that it sees before its siblings exist. It retries such pods only
    for a group that has none placed, or when the group changes.
    """
    attempt = state.status.attempt if state.status else 0
    own = (pod for pod in state.pods if pod.owner and pod.owner.uid == job.uid)
    live = [pod for pod in own if pod.attempt == attempt and not (pod.deleted or pod.has_ended)]
    return any(pod.has_begun for pod in live) and any(pod.is_refused for pod in live)


BACKEND = Backend(
    "coscheduling",
    "Coscheduling",
    _arrange,
    preference=40,
    kinds=((_POD_GROUP,),),
    permissions=(Permission("scheduling.x-k8s.io", "podgroups"),),
    scheduler_name="scheduler-plugins-scheduler",
    may_be_renamed=True,
    answers_in_status=False,  # A controller writes that, with or without the scheduler.
)
