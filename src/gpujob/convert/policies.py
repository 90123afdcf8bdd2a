"""Other controllers' answers to failure and success, as our policies."""

from gpujob.api.model import Object
from gpujob.api.types.policies import Action, Event

FAIL = "Fail"
"""Stands for the action that ends a job as a failure, which `settle` chooses."""

UNLIMITED = 2**31 - 1


def on(task: Object, cause: Event | int, action: str) -> None:
    """Add a policy for an event or an exit code."""
    trigger = {"event": cause.value} if isinstance(cause, Event) else {"exitCode": cause}
    task.setdefault("policies", []).append({**trigger, "action": str(action)})


def ends_job(task: Object) -> None:
    on(task, Event.TASK_COMPLETED, Action.COMPLETE_JOB)


def restarts_in_place(task: Object, limit: int | None, then: str = FAIL) -> None:
    """Set what follows once the kubelet has restarted a task's containers `limit` times.

    Kubernetes and Kubeflow count such restarts as we do.
    """
    on(task, Event.TASK_FAILED, Action.IGNORE if limit is None else then)
    if limit is not None:
        task["maxRetry"] = limit


def settle(spec: Object, retries: int) -> None:
    """Give the job its budget, and leave out what it would do anyway.

    A job ends as Failed when it would restart and has no retry left. One that keeps retries for
    other failures can only be terminated.
    """
    tasks = spec["tasks"]
    needs_all = "minSuccess" not in spec and not any("minAvailable" in task for task in tasks)
    by_default = {"event": Event.POD_FAILED, "action": Action.RESTART_JOB}
    for task in tasks:
        policies = task.pop("policies", [])
        for policy in policies:
            if policy["action"] == FAIL:
                by_cluster = policy.get("event") == Event.POD_EVICTED
                ending = Action.TERMINATE_JOB if retries or by_cluster else Action.RESTART_JOB
                policy["action"] = ending.value
        if policies := [p for p in policies if not (needs_all and p == by_default)]:
            task["policies"] = policies
    restarts = any(Action(p["action"]).restarts for t in tasks for p in t.get("policies", ()))
    if retries or restarts:
        spec["maxRetry"] = min(retries, UNLIMITED)
