"""Kubernetes' JobSpec, of which batch Jobs, JobSets and TrainJobs are made, as one task."""

from collections.abc import Callable

from gpujob.api.model import Object
from gpujob.api.types.policies import Action, Event
from gpujob.convert import policies, templates
from gpujob.convert.fields import ANYTHING, COUNT, TEXT, Fields, one_of
from gpujob.convert.job_draft import JobDraft

DEFAULT_BACKOFF_LIMIT = 6
_EXIT_CODES = {"type": "array", "items": {"type": "integer"}, "maxItems": 63}
# The API server adds these to a stored Job's template.
_GENERATED_LABELS = ("controller-uid", "job-name")

OnJobFailure = Callable[[str], str]
"""The action for a Job that has failed, given the reason in its condition."""


def add_job(draft: JobDraft, name: str, job: Fields, restart_policy: str) -> Object:
    """The task, with no answer to failures yet."""
    parallelism, completions = job.take("parallelism", COUNT, 1), job.take("completions", COUNT)
    if completions is not None and completions > parallelism:
        job.refuse(
            "completions",
            f"a GpuJob starts all its pods at once, not {parallelism} at a time; "
            f"set parallelism to {completions} if that will do",
        )
    task = draft.add_task(name, parallelism if completions is None else completions, job)
    draft.trace(task, ("replicas",), (*job.path, "parallelism"))
    pod = task["template"]["spec"]
    pod["restartPolicy"] = pod.get("restartPolicy") or restart_policy
    if pod["restartPolicy"] == "Always":
        job.refuse("template", "a Job's restartPolicy must be Never or OnFailure")

    replacement = job.take("podReplacementPolicy", one_of("Failed", "TerminatingOrFailed"))
    if replacement == "TerminatingOrFailed" and not draft.was_stored:  # The server's default.
        job.warn("podReplacementPolicy", "became Failed: a pod is replaced once it has ended")
    job.drop("managedBy", "gpujob runs the job", unless=("kubernetes.io/job-controller",))
    if job.take("manualSelector", {"type": "boolean"}):
        job.drop("selector", "a GpuJob adopts no pods")
    else:
        job.take("selector", ANYTHING)
        labels = task["template"].get("metadata", {}).get("labels", {})
        for key in _GENERATED_LABELS:
            labels.pop(key, None)
            labels.pop(f"batch.kubernetes.io/{key}", None)
    return task


def is_indexed(job: Fields, default: str) -> bool:
    return bool(job.take("completionMode", one_of("Indexed", "NonIndexed"), default) == "Indexed")


def handle_failures(task: Object, job: Fields, on_job_failure: OnJobFailure) -> int:
    """Add the task's policies, and return how many failed pods one such Job replaces."""
    limit = job.take("backoffLimit", COUNT)
    per_index = job.take("backoffLimitPerIndex", COUNT)
    job.drop("maxFailedIndexes", "the job's retries are its only limit on failures")
    exhausted = on_job_failure("BackoffLimitExceeded")
    if per_index is not None:
        limit = min(per_index * task["replicas"], policies.UNLIMITED if limit is None else limit)
        if per_index and task["replicas"] > 1:
            job.warn("backoffLimitPerIndex", f"the indexes share one budget of {limit} retries")
    elif limit is None:
        limit = DEFAULT_BACKOFF_LIMIT

    if task["template"]["spec"]["restartPolicy"] == "OnFailure":
        job.forbid("podFailurePolicy", "needs the restartPolicy Never")
        policies.restarts_in_place(task, limit, exhausted)
        return 0
    if limit and exhausted != policies.FAIL:
        job.warn(
            "backoffLimit",
            "a GpuJob has one budget, so a pod's first failure already counts as its Job's",
        )
        limit = 0
    counted = Action.RESTART_POD if limit else Action.IGNORE if per_index == 0 else exhausted
    actions = {
        "FailJob": on_job_failure("PodFailurePolicy"),
        "FailIndex": Action.IGNORE,
        "Count": counted,
        "Ignore": Action.RESTART_POD,
    }
    _follow_rules(task, job.child("podFailurePolicy").children("rules", most=20), actions)
    return int(limit)


def _follow_rules(task: Object, rules: list[Fields], actions: dict[str, str]) -> None:
    """Turn the rules of a `podFailurePolicy` into policies of the task.

    Our policies have no `NotIn`, so each code that a rule names gets its first match.
    """
    by_code: list[tuple[bool, list[int], str]] = []
    on_disruption: list[str] = []
    for rule in rules:
        verdict = rule.take("action", one_of(*actions), "Count", required=True)
        for condition in rule.children("onPodConditions", most=20):
            kind, status = condition.take("type", TEXT), condition.take("status", TEXT, "True")
            if (kind, status) != ("DisruptionTarget", "True"):
                condition.warn("type", "dropped: only DisruptionTarget can be acted on")
            else:
                on_disruption.append(verdict)
                if verdict in ("Count", "FailIndex"):
                    rule.warn("action", "a disruption spends no retry, and its pod is replaced")
        if codes := rule.child("onExitCodes"):
            if codes.take("containerName", TEXT) and _has_several_containers(task):
                codes.warn("containerName", "dropped: any container's exit code counts")
            if verdict == "Ignore":
                rule.warn("action", "the pod is replaced, but that spends a retry")
            is_in = codes.take("operator", one_of("In", "NotIn"), required=True) == "In"
            by_code.append((is_in, codes.take("values", _EXIT_CODES, [], required=True), verdict))

    def action_for(code: int | None) -> str:
        return actions[next((v for is_in, all_, v in by_code if (code in all_) == is_in), "Count")]

    for code in sorted({code for _, values, _ in by_code for code in values} - {0}):
        if action_for(code) != action_for(None):
            policies.on(task, code, action_for(code))
    policies.on(task, Event.POD_FAILED, action_for(None))
    if on_disruption[:1] == ["FailJob"]:
        policies.on(task, Event.POD_EVICTED, actions["FailJob"])


def _has_several_containers(task: Object) -> bool:
    return len(templates.containers(task)) > 1 or "initContainers" in task["template"]["spec"]
