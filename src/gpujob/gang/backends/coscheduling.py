"""The coscheduling plugin of scheduler-plugins: one PodGroup, which pods join by a label."""

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.pods.requests import pod_requests
from gpujob.api.quorum import Quorum, total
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
    quorum = Quorum.of(job, state.status, state.starting)
    requests = {name: pod_requests(task.template["spec"]) for name, task in job.tasks.items()}
    before = found.get("spec", {}).get("minResources", {})
    spec = {"minMember": quorum.size, "minResources": total(quorum.members(), requests, before)}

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
