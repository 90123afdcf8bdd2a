"""The rules that a schema cannot state.

Each is written twice, side by side: in CEL for the API server, and in Python for checking a file
with no cluster. The tests put the same cases to both.

The server evaluates every rule on every write, of the status too, and copies an object's table of
fields each time that a rule reads one. So the CEL reads the wide `spec` as seldom as it can.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gpujob.api import short_form
from gpujob.api.job import Job
from gpujob.api.names import MAX_NAME_LENGTH, SHORT_FORM_TASK
from gpujob.api.types.policies import Event, Policy
from gpujob.api.types.recovery import Recovery
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.scheduling import Gang, NetworkTopology, Scheduling, SchedulingPolicy
from gpujob.api.types.spec import MAX_PODS, JobVolume, Spec, TaskSpec
from gpujob.api.validation.plugin_names import WITH_SERVICE
from gpujob.workloadbuilder import DisruptionMode, ResourceClaim


@dataclass(frozen=True)
class Rule:
    field: str  # The dotted path that a breach is reported at. Empty means the value itself.
    message: str
    cel: str
    holds: Callable[[Any], object] | None = None  # None for a rule about updates.
    also_on_create: bool = False  # Makes `oldSelf` an optional.
    on_field: bool = False  # In CEL, `self` is the path's first field. An absent one is free.


def _exactly_one(first: str, second: str, members: Callable[[Any], Iterable[object]]) -> Rule:
    return Rule(
        "",
        f"set exactly one of {first} and {second}",
        f"has(self.{first}) != has(self.{second})",
        lambda value: sum(member is not None for member in members(value)) == 1,
    )


def _unique(values: Iterable[object]) -> bool:
    return all(count == 1 for count in Counter(values).values())


def _cel_names(policy: str, event: str) -> str:
    return (
        f"(has({policy}.event) && {policy}.event == {event}"
        f" || has({policy}.events) && {event} in {policy}.events)"
    )


_CEL_EVENTS = str([str(event) for event in Event])
_CEL_ANY = "'*'"


def _events(policies: Iterable[Policy]) -> list[Event]:
    return [event for policy in policies for event in policy.all_events]


_POLICY_LIST = [
    Rule(
        "policies",
        "an event may appear in only one policy",
        f"size(self) < 2 || {_CEL_EVENTS}.all(e,"
        f" self.filter(p, {_cel_names('p', 'e')}).size() <= 1)",
        lambda owner: _unique(_events(owner.policies)),
        on_field=True,
    ),
    Rule(
        "policies",
        "the event * cannot be used together with other events",
        f"!self.exists(p, {_cel_names('p', _CEL_ANY)})"
        " || self.all(p, (!has(p.event) || p.event == '*')"
        " && (!has(p.events) || p.events.all(e, e == '*')))",
        lambda owner: Event.ANY not in (events := set(_events(owner.policies))) or len(events) == 1,
        on_field=True,
    ),
    Rule(
        "policies",
        "an exit code may appear in only one policy",
        "size(self) < 2 || self.all(p, !has(p.exitCode)"
        " || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))",
        lambda owner: _unique(p.exit_code for p in owner.policies if p.exit_code is not None),
        on_field=True,
    ),
]

_POLICY = [
    Rule(
        "",
        "a policy needs either events or an exitCode, and not both",
        "(has(self.event) || has(self.events) && size(self.events) > 0) != has(self.exitCode)",
        lambda policy: bool(policy.all_events) != (policy.exit_code is not None),
    ),
    Rule(
        "exitCode",
        "0 is not a failure's exit code",
        "!has(self.exitCode) || self.exitCode != 0",
        lambda policy: policy.exit_code != 0,
    ),
]

_CEL_MIN_COUNT = "self.?scheduling.?schedulingPolicy.?gang.?minCount.orValue(0)"


def _min_count(owner: Spec | TaskSpec) -> int:
    gang = owner.scheduling.gang if owner.scheduling else None
    return (gang.min_count or 0) if gang else 0


def _min_group_count(owner: Spec | TaskSpec) -> int:
    gang = owner.scheduling.gang if owner.scheduling else None
    return (gang.min_group_count or 0) if gang else 0


_TASK = [
    *_POLICY_LIST,
    Rule(
        "minAvailable",
        "must not exceed the task's replicas",
        "!has(self.minAvailable) || self.minAvailable <= self.replicas",
        lambda task: (task.min_available or 0) <= task.replicas,
    ),
    Rule(
        "replicas",
        "must equal totalPartitions times partitionSize",
        "!has(self.partitionPolicy) || self.replicas =="
        " self.partitionPolicy.totalPartitions * self.partitionPolicy.partitionSize",
        lambda task: (
            not (p := task.partition_policy)
            or task.replicas == p.total_partitions * p.partition_size
        ),
    ),
    Rule(
        "partitionPolicy.minPartitions",
        "must not exceed totalPartitions",
        "self.?minPartitions.orValue(0) <= self.totalPartitions",
        lambda task: not (p := task.partition_policy) or p.min_partitions <= p.total_partitions,
        on_field=True,
    ),
    Rule(
        "minAvailable",
        "must equal minPartitions times partitionSize",
        "!has(self.minAvailable) || self.?partitionPolicy.?minPartitions.orValue(0) == 0"
        " || self.minAvailable =="
        " self.partitionPolicy.minPartitions * self.partitionPolicy.partitionSize",
        lambda task: (
            not (p := task.partition_policy)
            or not p.min_partitions
            or task.min_available in (None, p.min_partitions * p.partition_size)
        ),
    ),
    Rule(
        "scheduling.schedulingPolicy.gang.minCount",
        "must not exceed the task's replicas",
        f"{_CEL_MIN_COUNT} <= self.replicas",
        lambda task: _min_count(task) <= task.replicas,
    ),
    Rule(
        "scheduling.schedulingPolicy.gang.minGroupCount",
        "a task has no groups: use minCount",
        "!self.?schedulingPolicy.?gang.?minGroupCount.hasValue()",
        lambda task: not _min_group_count(task),
        on_field=True,
    ),
    Rule(
        "template.spec",
        "a pod needs at least one container",
        "size(self.?spec.containers.orValue([])) > 0",
        lambda task: (
            isinstance(pod := task.template.get("spec"), dict) and pod.get("containers") != []
        ),
        on_field=True,
    ),
]

_CEL_TOTAL = "(has(self.tasks) ? self.tasks.map(t, t.replicas).sum() : self.?replicas.orValue(1))"
_CEL_SHORT_FORM = " || ".join(
    f"has(self.{name})" + (f" && size(self.{name}) > 0" if name in short_form.LISTS else "")
    for name in short_form.FIELDS
)

_SPEC = [
    *_POLICY_LIST,
    Rule(
        "tasks",
        f"a job has either tasks or the short form ({', '.join(short_form.FIELDS)}), never both",
        f"!has(self.tasks) || !({_CEL_SHORT_FORM})",
        lambda spec: not spec.tasks or not short_form.given_fields(spec),
    ),
    Rule(
        "image",
        "required, unless the job has tasks",
        "has(self.tasks) || has(self.image)",
        lambda spec: spec.tasks or spec.image is not None,
    ),
    Rule(
        "gpus",
        "required, unless the job has tasks; it may be 0",
        "has(self.tasks) || has(self.gpus)",
        lambda spec: spec.tasks or spec.gpus is not None,
    ),
    Rule(
        "tasks",
        f"a job may have at most {MAX_PODS} pods",
        f"self.map(t, t.replicas).sum() <= {MAX_PODS}",
        lambda spec: not spec.tasks or spec.total_replicas <= MAX_PODS,
        on_field=True,
    ),
    Rule(
        "minAvailable",
        "must not exceed the job's total replicas",
        f"!has(self.minAvailable) || self.minAvailable <= {_CEL_TOTAL}",
        lambda spec: (spec.min_available or 0) <= max(spec.total_replicas, 0),
    ),
    Rule(
        "minSuccess",
        "must not exceed the job's total replicas",
        f"!has(self.minSuccess) || self.minSuccess <= {_CEL_TOTAL}",
        lambda spec: spec.min_success is None or spec.min_success <= spec.total_replicas,
    ),
    Rule(
        "scheduling.schedulingPolicy.gang.minCount",
        "must not exceed the job's total replicas",
        f"!has(self.scheduling) || {_CEL_MIN_COUNT} <= {_CEL_TOTAL}",
        lambda spec: _min_count(spec) <= max(spec.total_replicas, 0),
    ),
    Rule(
        "scheduling.schedulingPolicy.gang.minGroupCount",
        "must not exceed the number of tasks",
        "!has(self.scheduling) || self.scheduling.?schedulingPolicy.?gang.?minGroupCount.orValue(0)"
        " <= (has(self.tasks) ? size(self.tasks) : 0)",
        lambda spec: _min_group_count(spec) <= len(spec.tasks),
    ),
    Rule(
        "tasks",
        "dependsOn may name only other tasks of the job",
        "self.all(t, !has(t.dependsOn) || !has(t.dependsOn.name)"
        " || !(t.name in t.dependsOn.name)"
        " && self.filter(u, u.name in t.dependsOn.name).size() == size(t.dependsOn.name))",
        lambda spec: all(
            set(task.depends_on.name) <= {other.name for other in spec.tasks} - {task.name}
            for task in spec.tasks
            if task.depends_on
        ),
        on_field=True,
    ),
]

_VOLUME = [
    Rule(
        "mountPath",
        "must not contain a colon",
        "!self.mountPath.contains(':')",
        lambda volume: ":" not in volume.mount_path,
    ),
    # As in Volcano, an update may point a made claim's entry at an existing claim.
    Rule(
        "",
        "set exactly one of volumeClaimName and volumeClaim",
        "oldSelf.hasValue() || has(self.volumeClaimName) != has(self.volumeClaim)",
        lambda volume: (volume.volume_claim_name is None) != (volume.volume_claim is None),
        also_on_create=True,
    ),
]


def _pod_names_fit(stored: GpuJob) -> bool:
    job = Job(stored)
    # Not `job.tasks`, which reads the short form's resources before their shape is known.
    sizes = {task.name: task.replicas for task in job.spec.tasks} or {SHORT_FORM_TASK: job.replicas}
    last_pods = (job.pod_name(task, max(size - 1, 0)) for task, size in sizes.items())
    return len(job.name) > MAX_NAME_LENGTH or all(len(n) <= MAX_NAME_LENGTH for n in last_pods)


_JOB = [
    Rule(
        "metadata.name",
        "required",
        "size(self.metadata.name) > 0",
        lambda job: job.name or job.metadata.generate_name,
    ),
    Rule(
        "metadata.name",
        f"too long: a pod's name, <job>-<task>-<index>, is limited to {MAX_NAME_LENGTH} characters",
        f"size(self.metadata.name) > {MAX_NAME_LENGTH} || (has(self.spec.tasks)"
        " ? self.spec.tasks.all(t, size(self.metadata.name) + size(t.name) + 2"
        f" + size(string(t.replicas > 0 ? t.replicas - 1 : 0)) <= {MAX_NAME_LENGTH})"
        " : self.spec.?replicas.orValue(1) == 1 || size(self.metadata.name) + size('-worker-')"
        " + size(string(self.spec.replicas > 0 ? self.spec.replicas - 1 : 0))"
        f" <= {MAX_NAME_LENGTH})",
        _pod_names_fit,
    ),
    Rule(
        "metadata.name",
        "must start with a letter and have no dot, as the svc plugin names a Service after it",
        f"!has(self.spec.plugins) || !{WITH_SERVICE}.exists(p, p in self.spec.plugins)"
        " || self.metadata.name.matches('^[a-z][^.]*$')",
        lambda job: (
            job.spec.plugins.keys().isdisjoint(WITH_SERVICE)
            or not (job.name[:1].isdigit() or "." in job.name)
        ),
    ),
]

RULES: dict[type, list[Rule]] = {
    GpuJob: _JOB,
    Spec: _SPEC,
    TaskSpec: _TASK,
    Policy: _POLICY,
    JobVolume: _VOLUME,
    Recovery: [
        Rule(
            "peerTimeout",
            "must be at least 1s",
            "!has(self.peerTimeout) || duration(self.peerTimeout) >= duration('1s')",
            lambda recovery: recovery.peer_seconds >= 1,
        )
    ],
    Scheduling: [
        Rule(
            "disruptionMode",
            "all needs the gang policy",
            "!self.?disruptionMode.?all.hasValue() || !self.?schedulingPolicy.?basic.hasValue()",
            lambda s: not (s.is_basic and s.disruption_mode and s.disruption_mode.all is not None),
        )
    ],
    SchedulingPolicy: [_exactly_one("basic", "gang", lambda p: (p.basic, p.gang))],
    Gang: [
        Rule(
            "",
            "set at most one of minCount and minGroupCount",
            "!(has(self.minCount) && has(self.minGroupCount))",
            lambda gang: gang.min_count is None or gang.min_group_count is None,
        )
    ],
    DisruptionMode: [_exactly_one("single", "all", lambda mode: (mode.single, mode.all))],
    ResourceClaim: [
        _exactly_one(
            "resourceClaimName",
            "resourceClaimTemplateName",
            lambda claim: (claim.resource_claim_name, claim.resource_claim_template_name),
        )
    ],
    NetworkTopology: [
        Rule(
            "",
            "set at most one of highestTierAllowed and highestTierName",
            "!(has(self.highestTierAllowed) && has(self.highestTierName))",
            lambda n: n.highest_tier_allowed is None or n.highest_tier_name is None,
        )
    ],
}
