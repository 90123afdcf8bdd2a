"""Converts Kubernetes' own Job."""

from gpujob.api.model import Object
from gpujob.api.names import SHORT_FORM_TASK
from gpujob.api.types.policies import Action, Event
from gpujob.convert import job_spec, policies
from gpujob.convert.base import Conversion, Converter, Find
from gpujob.convert.fields import COUNT, FLAG, MAPPING, POSITIVE, Fields
from gpujob.convert.job_draft import JobDraft
from gpujob.gang.admission.kueue.names import QUEUE_LABEL


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    job = draft.source
    indexed = job_spec.is_indexed(job, "NonIndexed")
    draft.use("batch", job.path, *["--indexed"] * indexed)
    task = job_spec.add_job(draft, SHORT_FORM_TASK, job, "Never")
    draft.retries = job_spec.handle_failures(task, job, lambda _: policies.FAIL)
    if "completions" not in job and task["replicas"] > 1:
        task["minAvailable"] = 1  # A work queue: all its pods end, and one of them succeeds.
    _succeed_early(draft, job.child("successPolicy"))
    _place(draft, task)
    draft.copy(job, "activeDeadlineSeconds", COUNT)
    draft.copy(job, "ttlSecondsAfterFinished", COUNT)
    draft.copy(job, "suspend", FLAG)
    return draft.finish()


def _succeed_early(draft: JobDraft, policy: Fields) -> None:
    for rule in policy.children("rules", most=20):
        rule.forbid("succeededIndexes", "a GpuJob can count successes, but not wait for given ones")
        count = rule.take("succeededCount", POSITIVE)
        if count and count < draft.spec.get("minSuccess", count + 1):
            draft.set("minSuccess", count, (*rule.path, "succeededCount"))


def _place(draft: JobDraft, task: Object) -> None:
    """Set the scheduling so that the pods are placed one by one, as a Job's are.

    Kueue admits them together, though. So a queued job stays a gang, whose evicted pods are
    replaced singly.
    """
    draft.copy(draft.source, "scheduling", MAPPING)
    if task["replicas"] < 2 or "schedulingPolicy" in draft.spec.get("scheduling", {}):
        return
    if QUEUE_LABEL not in draft.metadata.get("labels", {}):
        draft.spec.setdefault("scheduling", {})["schedulingPolicy"] = {"basic": {}}
    elif all(policy.get("event") != Event.POD_EVICTED for policy in task["policies"]):
        policies.on(task, Event.POD_EVICTED, Action.RESTART_POD)


CONVERTER = Converter("batch Job", ("batch/v1",), "Job", convert, ("CronJob",))
