"""The groups that a job makes from a native Workload, its own or its parent's."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from gpujob import workloadbuilder as wb
from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.quorum import Quorum, has_finished_pods
from gpujob.api.reasons.waiting import Waiting
from gpujob.gang import features
from gpujob.gang.backend import GroupPlan, GroupState, unique_name, unschedulable

_SCHEDULED = ("PodGroupInitiallyScheduled", "PodGroupScheduled")  # 1.37, and 1.36.
_TEMPLATE_LISTS = ("podGroupTemplates", "compositePodGroupTemplates", "podGroups")


def templates(holder: Object) -> Iterator[Object]:
    """Every template under a Workload's spec, at any depth and in any version."""
    for key in _TEMPLATE_LISTS:
        for template in holder.get(key, ()):
            yield template
            yield from templates(template)


def policy_of(fields: Object) -> Object:
    return fields.get("schedulingPolicy") or fields.get("policy") or {}


class PodGroups:
    """Plans a job's groups from a Workload's templates.

    Groups are built as 1.37 spells them, and converted to the cluster's version last.
    """

    def __init__(self, job: Job, state: GroupState, workload: Object) -> None:
        self._job = job
        self._group_state = state
        self._version = wb.ApiVersion(state.kinds[0].api_version)
        self._workload_name = workload["metadata"]["name"]
        self._builder = wb.Builder.from_existing(workload)
        self._unfinished = Quorum.of(job, state.status, state.starting).unfinished
        self._found = {_reference(group): group for group in reversed(state.found)}

    def of_own_workload(self) -> GroupPlan:
        groups = self._builder.groups(self._name_for)
        leaves = {_reference(g)[1]: g for g in groups if g["kind"] == "PodGroup"}
        if len(groups) == 1:
            return self._arrange(groups, dict.fromkeys(self._job.tasks, groups[0]))
        for name, task in self._job.tasks.items():
            # Take a task that waits for Succeeded out of the composite. It starts when the others
            # have finished, and their gang with them.
            if task.depends_on and task.depends_on.condition == "Succeeded":
                del leaves[name]["spec"]["parentCompositePodGroupName"]
        return self._arrange(groups, leaves)

    def of_template(self, template: str, parent: str | None) -> GroupPlan:
        group = self._builder.pod_group(template, name=self._name_for(template), parent=parent)
        return self._arrange([group], dict.fromkeys(self._job.tasks, group))

    def _name_for(self, template: str) -> str:
        if found := self._existing(template):
            return str(found["metadata"]["name"])
        stem = f"{self._job.name}-{template}"
        return unique_name(self._job, self._workload_name, template, stem=stem)

    def _existing(self, template: str) -> Object | None:
        return self._found.get((self._workload_name, template))

    def _arrange(self, groups: list[Object], by_task: Mapping[str, Object]) -> GroupPlan:
        stranded = self._lower_quorums(groups, by_task)

        def join(pod: PodDraft) -> None:
            group = by_task[pod.task.name]
            if pod.task.name not in stranded:
                pod.spec.update(wb.pod_link(group, self._version))
            features.add_claims(pod, group["spec"].get("resourceClaims", ()))
            if self._has_priority(group):
                _take_priority(pod, group["spec"].get("priorityClassName"))

        objects = [wanted for group in groups if (wanted := self._as_served(group))]
        waiting = next(filter(None, map(_objection, self._group_state.found)), None)
        return GroupPlan(join, objects, waiting=waiting, stranded=stranded)

    def _has_priority(self, group: Object) -> bool:
        """Whether the group's priority binds its pods, even where it names no class.

        Groups have none in 1.35, and 1.36 drops theirs unless WorkloadAwarePreemption is on.
        """
        if self._version is wb.ApiVersion.V1ALPHA2:
            stored = self._existing(_reference(group)[1]) or group
            return "priorityClassName" in stored["spec"] or "priority" in stored["spec"]
        return self._version is not wb.ApiVersion.V1ALPHA1

    def _lower_quorums(self, groups: list[Object], by_task: Mapping[str, Object]) -> set[str]:
        """Lower each group's quorum to its unfinished pods, since finished pods do not count.

        Returns the tasks of the groups that need a lower quorum, and whose quorum is frozen.
        """
        if not has_finished_pods(self._group_state.status):
            return set()
        stranded: set[str] = set()
        for group in groups:
            gang = policy_of(group["spec"]).get("gang", {})
            name = group["metadata"]["name"]
            if "minGroupCount" in gang:
                below = [
                    task
                    for task, leaf in by_task.items()
                    if leaf["spec"].get("parentCompositePodGroupName") == name
                ]
                if sum(self._unfinished[task] > 0 for task in below) < gang["minGroupCount"]:
                    stranded.update(below)
                continue
            tasks = [task for task, leaf in by_task.items() if leaf is group]
            left = sum(self._unfinished[task] for task in tasks)
            if 0 < left < gang.get("minCount", 0):
                if self._is_resizable:
                    gang["minCount"] = left
                else:
                    stranded.update(tasks)
        return stranded

    @property
    def _is_resizable(self) -> bool:
        return self._version in (wb.ApiVersion.V1BETA1, wb.ApiVersion.V1ALPHA3)

    def _as_served(self, group: Object) -> Object | None:
        """The group in the served version. One that exists stays as it is, but for `minCount`."""
        if not (found := self._existing(_reference(group)[1])):
            return wb.convert(group, self._version)
        kept = found | {"spec": deepcopy(found["spec"])}
        wanted, stored = (policy_of(g["spec"]).get("gang", {}) for g in (group, kept))
        if self._is_resizable and "minCount" in wanted and "minCount" in stored:
            stored["minCount"] = wanted["minCount"]
        return kept


def _reference(group: Object) -> tuple[str, str]:
    """The names of the Workload and of the template that a group was made from."""
    spec = group["spec"]
    link = spec.get("workloadRef") or spec.get("podGroupTemplateRef", {}).get("workload", {})
    template = link.get("templateName") or link.get("podGroupTemplateName", "")
    return link.get("workloadName", ""), template


def _take_priority(pod: PodDraft, name: str | None) -> None:
    """Give a pod its group's priority class, since the scheduler needs the two to agree.

    The job's class can be edited, and the group's cannot.
    """
    if pod.spec.get("priorityClassName") != name:
        pod.spec.pop("priority", None)
        pod.spec.pop("priorityClassName", None)
        pod.spec.update({"priorityClassName": name} if name else {})


def _objection(group: Object) -> Waiting | None:
    for condition in group.get("status", {}).get("conditions", ()):
        if condition["type"].removeprefix("Composite") in _SCHEDULED and (
            condition["status"] == "False"
        ):
            return unschedulable(group, condition.get("message") or condition.get("reason", ""))
    return None
