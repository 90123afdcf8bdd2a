"""JobSet. Each replicated job is a task, named as the `jobset` plugin expects."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from gpujob.api.model import Mistake, Object
from gpujob.api.types.policies import Action
from gpujob.api.validation.document import Path, suggestion
from gpujob.convert import job_spec, policies
from gpujob.convert.base import Conversion, Converter, Find
from gpujob.convert.fields import COUNT, FLAG, MAPPING, TEXT, WORDS, Fields, one_of
from gpujob.convert.job_draft import JobDraft

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_UNCOUNTED = "AndIgnoreMaxRestarts"
_ACTIONS = one_of(
    "FailJobSet", *(a + b for a in ("RestartJobSet", "RestartJob") for b in ("", _UNCOUNTED))
)


@dataclass(frozen=True)
class ReplicatedJob:
    name: str
    jobs: int
    task: Object
    source: Fields
    job: Fields
    step: str
    """Its part in a TrainJob."""


@dataclass(frozen=True)
class _Rule:
    action: str
    reasons: list[str]
    targets: list[str]


def convert(document: Object, _: Find) -> Conversion:
    draft = JobDraft(document)
    warn_of_exclusive_placement(draft, draft.metadata, ("metadata",))
    add_jobset(draft, draft.source)
    return draft.finish()


def add_jobset(draft: JobDraft, spec: Fields) -> dict[str, ReplicatedJob]:
    draft.use("jobset", spec.path)
    members: dict[str, ReplicatedJob] = {}
    for source in spec.children("replicatedJobs", required=True):
        member = _add_member(draft, source)
        if members.setdefault(member.name, member) is not member:
            source.refuse("name", "another replicated job has this name")
    _order(spec, members)
    _handle_failures(draft, spec.child("failurePolicy"), members)
    _succeed(spec.child("successPolicy"), members)
    _connect(draft, spec, members)
    for member in members.values():
        if len(members) == 1:
            draft.copy(member.job, "activeDeadlineSeconds", COUNT)
        else:
            member.job.drop("activeDeadlineSeconds", "a GpuJob has one deadline for all its tasks")
        _replicate(member)
    draft.copy(spec, "ttlSecondsAfterFinished", COUNT)
    draft.copy(spec, "suspend", FLAG)
    spec.drop("managedBy", "gpujob runs the job", unless=("jobset.sigs.k8s.io/jobset-controller",))
    spec.forbid("volumeClaimPolicies", "create the claims, and name them in the pods' volumes")
    return members


def warn_of_exclusive_placement(draft: JobDraft, metadata: Object, path: Path) -> None:
    if _EXCLUSIVE in metadata.get("annotations", {}):
        message = "has no effect: no Job gets a domain to itself; see the GpuJob's scheduling"
        draft.findings.warnings.append(Mistake((*path, "annotations", _EXCLUSIVE), message))


def _add_member(draft: JobDraft, source: Fields) -> ReplicatedJob:
    name, jobs = source.take("name", TEXT, "", required=True), source.take("replicas", COUNT, 1)
    source.drop("groupName", "a GpuJob's tasks have no groups", unless=("default",))
    template = source.child("template", required=True)
    metadata, job = template.child("metadata"), template.child("spec", required=True)
    labels = metadata.child("labels")
    step = labels.take(STEP_LABEL, TEXT, "")
    for holder in (labels, metadata.child("annotations"), metadata):
        for key in set(holder) - {STEP_LABEL, "labels", "annotations"}:
            holder.drop(key, "no Job object is made")

    task = job_spec.add_job(draft, name if jobs > 1 else f"{name}-0", job, "OnFailure")
    draft.trace(task, ("name",), (*source.path, "name"))
    draft.trace(task, ("dependsOn",), (*source.path, "dependsOn"))
    job_spec.is_indexed(job, "Indexed")  # An index does no harm to a pod that expects none.
    if scheduling := job.take("scheduling", MAPPING):
        task["scheduling"] = scheduling
    job.forbid("successPolicy", "a task is complete only when all its pods have succeeded")
    job.drop("ttlSecondsAfterFinished", "pods go with the whole job")
    job.drop("suspend", "only the whole job can be suspended", unless=(False,))
    return ReplicatedJob(name, jobs, task, source, job, step)


def _replicate(member: ReplicatedJob) -> None:
    size = member.task["replicas"]
    member.task["replicas"] = member.jobs * size
    if member.jobs > 1 and size:
        member.task["partitionPolicy"] = {"totalPartitions": member.jobs, "partitionSize": size}


def known_names(
    source: Fields, field: str, names: list[str], members: dict[str, ReplicatedJob]
) -> list[str]:
    for name in names:
        if name not in members:
            source.refuse(field, f"no replicated job is named {name}{suggestion(name, members)}")
    return [name for name in dict.fromkeys(names) if name in members]


def _targets(source: Fields, members: dict[str, ReplicatedJob]) -> list[str]:
    field = "targetReplicatedJobs"
    return known_names(source, field, source.take(field, WORDS, []), members) or list(members)


def _order(spec: Fields, members: dict[str, ReplicatedJob]) -> None:
    waits: dict[str, dict[str, str]] = {name: {} for name in members}
    startup = spec.child("startupPolicy")
    if startup.take("startupPolicyOrder", one_of("AnyOrder", "InOrder")) == "InOrder":
        for earlier, later in pairwise(members):
            waits[later][earlier] = "Ready"
    for name, member in members.items():
        for entry in member.source.children("dependsOn"):
            status = entry.take("status", one_of("Ready", "Complete"), "Ready", required=True)
            other = entry.take("name", TEXT, required=True)
            waits[name] |= dict.fromkeys(
                known_names(entry, "name", [other] if other else [], members), status
            )
    for name, awaited in waits.items():
        # Drop a wait for Complete that a wait for Ready implies: what a ready job had to wait for
        # is complete already.
        ready = [other for other, status in awaited.items() if status == "Ready"]
        left = [
            o for o in awaited if o in ready or all(waits[r].get(o) != "Complete" for r in ready)
        ]
        if ready and left != ready:
            members[name].source.refuse(
                "dependsOn", "a task waits for Ready or for Complete, not both"
            )
        if left:
            depends_on: Object = {"name": [members[other].task["name"] for other in left]}
            members[name].task["dependsOn"] = depends_on | (
                {} if ready else {"condition": "Succeeded"}
            )


def _handle_failures(draft: JobDraft, policy: Fields, members: dict[str, ReplicatedJob]) -> None:
    restarts = policy.take("maxRestarts", COUNT, 0)
    policy.drop("restartStrategy", "pods are made again", unless=("Recreate", "BlockingRecreate"))
    rules = []
    for source in policy.children("rules"):
        source.take("name", TEXT)
        action = source.take("action", _ACTIONS, "FailJobSet", required=True)
        rule = _Rule(
            action, source.take("onJobFailureReasons", WORDS, []), _targets(source, members)
        )
        if action.endswith(_UNCOUNTED):
            source.warn("action", "only a restart after a disruption is free; others spend a retry")
        if source.take("onJobFailureMessagePatterns", WORDS):
            source.warn("onJobFailureMessagePatterns", "the rule is dropped: no Job has a message")
        else:
            rules.append(rule)

    def action_for(member: ReplicatedJob, reason: str) -> str:
        matches = (
            r for r in rules if member.name in r.targets and reason in (r.reasons or [reason])
        )
        action = next((rule.action for rule in matches), "RestartJobSet")
        if action == "FailJobSet" or not (restarts or action.endswith(_UNCOUNTED)):
            return policies.FAIL
        if action.startswith("RestartJobSet"):
            return Action.RESTART_JOB
        return Action.RESTART_PARTITION if member.jobs > 1 else Action.RESTART_TASK

    draft.retries = restarts + sum(
        member.jobs * job_spec.handle_failures(member.task, member.job, partial(action_for, member))
        for member in members.values()
    )


def _succeed(policy: Fields, members: dict[str, ReplicatedJob]) -> None:
    operator = policy.take("operator", one_of("All", "Any"), "All")
    targets = [members[name] for name in _targets(policy, members)]
    if operator == "Any" and any(target.jobs > 1 for target in targets):
        policy.warn("operator", "the job waits for all the Jobs of one replicated job")
    if len(members) == 1 or (operator == "All" and len(targets) == len(members)):
        return
    if operator == "All" and len(targets) > 1:
        policy.refuse("targetReplicatedJobs", "a GpuJob can wait for one of its tasks or for all")
    for target in targets:
        policies.ends_job(target.task)


def _connect(draft: JobDraft, spec: Fields, members: dict[str, ReplicatedJob]) -> None:
    network = spec.child("network")
    if not network.take("enableDNSHostnames", FLAG, True):
        draft.use("jobset", spec.path, "--dns=false")
    if not network.take("publishNotReadyAddresses", FLAG, True):
        draft.use("jobset", spec.path, "--publish-not-ready-addresses=false")
    subdomain = network.take("subdomain", TEXT)
    if subdomain and subdomain != draft.metadata.get("name"):
        for member in members.values():
            member.task["template"]["spec"]["subdomain"] = subdomain
    if coordinator := spec.child("coordinator"):
        name = coordinator.take("replicatedJob", TEXT, "", required=True)
        job, pod = (coordinator.take(field, COUNT, 0) for field in ("jobIndex", "podIndex"))
        if name and known_names(coordinator, "replicatedJob", [name], members):
            if job >= members[name].jobs or pod >= members[name].task["replicas"]:
                spec.refuse("coordinator", f"{name} has no such pod")
            draft.use("jobset", spec.path, f"--coordinator={name}-{job}-{pod}")


CONVERTER = Converter("JobSet", ("jobset.x-k8s.io/v1alpha2",), "JobSet", convert)
