"""The schema of Volcano's Job: the part of ours that Volcano has, under the same rules."""

from functools import cache

from gpujob.api.model import DURATION, Object
from gpujob.api.validation.document import document_schema

API_VERSION = "batch.volcano.sh/v1alpha1"
KIND = "Job"

_SPEC_FIELDS = (
    "maxRetry",
    "minAvailable",
    "minSuccess",
    "networkTopology",
    "plugins",
    "policies",
    "priorityClassName",
    "queue",
    "schedulerName",
    "tasks",
    "ttlSecondsAfterFinished",
    "volumes",
)
_TASK_FIELDS = (
    "dependsOn",
    "maxRetry",
    "minAvailable",
    "name",
    "partitionPolicy",
    "policies",
    "replicas",
    "template",
    "topologyPolicy",
)
_EVENTS = (
    "*",
    "PodFailed",
    "PodEvicted",
    "PodPending",
    "TaskCompleted",
    "TaskFailed",
    "Unknown",
    "JobUpdated",
)
_ACTIONS = (
    "RestartJob",
    "RestartTask",
    "RestartPartition",
    "RestartPod",
    "AbortJob",
    "ResumeJob",
    "TerminateJob",
    "CompleteJob",
)


@cache
def volcano_schema() -> Object:
    """The schema of a Volcano Job with its defaults filled in. Callers must not change it."""
    job = document_schema()
    spec = _only(job["properties"]["spec"], *_SPEC_FIELDS)
    tasks, policies = spec["properties"]["tasks"], spec["properties"]["policies"]

    action, event = ({"type": "string", "enum": names} for names in (_ACTIONS, _EVENTS))
    events = policies["items"]["properties"]["events"] | {"items": event}
    policy = _with(policies["items"], action=action, event=event, events=events)
    policies = policies | {"items": policy}
    task = _only(tasks["items"], *_TASK_FIELDS)
    depends_on = _only(task["properties"]["dependsOn"], "name", "iteration")
    tasks = tasks | {"items": _with(task, policies=policies, dependsOn=depends_on)}
    estimate = {"type": "string", "pattern": DURATION, "maxLength": 32}
    spec = _with(spec, tasks=tasks, policies=policies, runningEstimate=estimate)
    return _with(job, spec=spec | {"required": ["tasks"]})


def _only(schema: Object, *fields: str) -> Object:
    return schema | {"properties": {field: schema["properties"][field] for field in fields}}


def _with(schema: Object, **fields: Object) -> Object:
    return schema | {"properties": schema["properties"] | fields}
