"""What an update may not change. Only the API server sees updates, so these rules are CEL alone."""

import msgspec

from gpujob.api.types.resource import GpuJob
from gpujob.api.types.scheduling import Gang, Scheduling, SchedulingPolicy
from gpujob.api.types.spec import Editable, JobVolume, Spec, TaskSpec, fields_marked
from gpujob.api.validation import movable
from gpujob.api.validation.rules import Rule

_FROZEN = "cannot be changed after the job is created"

MUTABLE: dict[type, set[str]] = {
    Spec: set(fields_marked(Editable.ANY_TIME)),
    TaskSpec: {"replicas", "minAvailable"},
    Gang: {"minCount"},
    Scheduling: set(),
    SchedulingPolicy: set(),
    JobVolume: set(),
}
"""A field of these types is frozen unless it is listed here or has a rule of its own below."""


def _unchanged(field: str) -> str:
    return movable.unchanged(movable.listed("@", [field]))


def _same_entries(field: str, key: str) -> Rule:
    message = f"{field} cannot be added, removed, renamed or reordered after the job is created"
    keys = f"(has(@.{field}) ? @.{field}.map(entry, entry.{key}) : [])"
    return Rule(field, message, movable.unchanged(keys))


def _same_presence(field: str) -> Rule:
    return Rule(field, _FROZEN, f"has(self.{field}) == has(oldSelf.{field})")


# Of the fields that change only for a new run, these have a rule each, so that a refusal names
# the field. The rest share one rule, since every rule has a cost on each write of the status.
_FROZEN_ALONE = ("env", "plugins", "policies", "recovery", "stop")
FROZEN_TOGETHER = tuple(
    name for name in fields_marked(Editable.FOR_A_NEW_RUN) if name not in _FROZEN_ALONE
)
_RULED_ELSEWHERE: dict[type, tuple[str, ...]] = {Spec: (*FROZEN_TOGETHER, *movable.OF_SHORT_FORM)}

_PARTLY_FROZEN: dict[type, list[Rule]] = {
    Spec: [
        _same_entries("tasks", "name"),
        _same_entries("volumes", "mountPath"),
        _same_presence("scheduling"),
        Rule(
            "code",
            "cannot be added or removed after the job is created",
            f"has(self.code) == has(oldSelf.code) || {movable.new_run('@')}",
        ),
        Rule(  # A supervisor is given the command only while this is set.
            "firstCommand",
            "cannot be removed",
            f"has(self.firstCommand) || !has(oldSelf.firstCommand) || {movable.new_run('@')}",
        ),
        Rule(
            "",
            f"{', '.join(FROZEN_TOGETHER)}: these {_FROZEN}",
            f"{movable.unchanged(movable.listed('@', FROZEN_TOGETHER))} || {movable.new_run('@')}",
        ),
    ],
    TaskSpec: [_same_presence("scheduling"), movable.TEMPLATE_RULE],
    Scheduling: [_same_presence("schedulingPolicy")],
    SchedulingPolicy: [_same_presence("gang")],
    JobVolume: [
        Rule(
            "volumeClaimName",
            _FROZEN,
            f"has(self.volumeClaim) || {_unchanged('volumeClaimName')}",
        )
    ],
}


def update_rules(kind: type) -> list[Rule]:
    """The rules that compare an object of this type with its earlier version."""
    if kind is GpuJob:
        return movable.JOB_RULES
    if kind not in MUTABLE:
        return []
    partly = _PARTLY_FROZEN.get(kind, [])
    # The entries of a keyed list are matched by their key, which therefore cannot differ.
    exempt = {*MUTABLE[kind], *(rule.field for rule in partly), "name", "mountPath"}
    exempt.update(_RULED_ELSEWHERE.get(kind, ()))
    names = [f.encode_name for f in msgspec.structs.fields(kind) if f.encode_name not in exempt]
    return [*partly, *(Rule(name, _FROZEN, _frozen(kind, name)) for name in names)]


def _frozen(kind: type, field: str) -> str:
    if kind is Spec and field in _FROZEN_ALONE:
        return f"{_unchanged(field)} || {movable.new_run('@')}"
    return _unchanged(field)
