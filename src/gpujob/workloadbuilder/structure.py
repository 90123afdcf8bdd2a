"""The structural layer of validation: the rules that a schema states about the blocks.

As in the API server, an update is not refused for a value that it leaves unchanged. Otherwise
an object stored under looser rules could never be edited again.
"""

from collections.abc import Iterable, Iterator

import msgspec

from gpujob.workloadbuilder import limits
from gpujob.workloadbuilder.blocks import DisruptionMode, ResourceClaim, SchedulingPolicy
from gpujob.workloadbuilder.errors import ErrorType, FieldError, join
from gpujob.workloadbuilder.resolution import TreeNode
from gpujob.workloadbuilder.tree import Config

_CLAIM_SOURCES = {
    "resourceClaimName": "resource_claim_name",
    "resourceClaimTemplateName": "resource_claim_template_name",
}
_UNIONS: dict[type[msgspec.Struct], dict[str, str]] = {
    SchedulingPolicy: {"basic": "basic", "gang": "gang"},
    DisruptionMode: {"single": "single", "all": "all"},
    ResourceClaim: _CLAIM_SOURCES,
}


def structural_errors(
    node: TreeNode, new: Config, old: Config | None = None
) -> Iterator[FieldError]:
    """What is malformed in `new`, at the paths of `node`."""
    old = old or Config()
    yield from _union(new.scheduling_policy, old.scheduling_policy, node.paths.scheduling_policy)
    count = gang_size(new)
    if count is not None and count != gang_size(old) and not 1 <= count <= limits.MAX_COUNT:
        message = f"must be from 1 to {limits.MAX_COUNT}, not {count}"
        yield FieldError(ErrorType.INVALID, node.count_path, message)
    if new.scheduling_constraints != old.scheduling_constraints:
        yield from _topology(new, join(node.paths.scheduling_constraints, "topology"))
    yield from _union(new.disruption_mode, old.disruption_mode, node.paths.disruption_mode)
    if new.resource_claims != old.resource_claims:
        yield from _claims(new.resource_claims, old.resource_claims, node.paths.resource_claims)


def gang_size(config: Config) -> int | None:
    policy = config.scheduling_policy
    return policy.gang.min_count if policy and policy.gang else None


def members(union: msgspec.Struct | None) -> list[str]:
    """The members of a union that are set, as the user spells them."""
    if union is None:
        return []
    fields = _UNIONS[type(union)]
    return [name for name, field in fields.items() if getattr(union, field) is not None]


def _union(
    new: msgspec.Struct | None, old: msgspec.Struct | None, path: str
) -> Iterator[FieldError]:
    if new is None or (old is not None and members(new) == members(old)):
        return
    if len(members(new)) != 1:
        choices = " and ".join(_UNIONS[type(new)])
        yield FieldError(ErrorType.INVALID, path, f"must set exactly one of {choices}")


def _topology(config: Config, path: str) -> Iterator[FieldError]:
    constraints = config.scheduling_constraints
    topology = (constraints.topology if constraints else None) or ()
    if len(topology) > limits.MAX_TOPOLOGY:
        yield FieldError(ErrorType.TOO_MANY, path, f"must have at most {limits.MAX_TOPOLOGY} entry")
        return
    for index, entry in enumerate(topology):
        yield from _required(
            entry.key, limits.label_key_problems(entry.key), f"{path}[{index}].key"
        )


def _claims(
    new: tuple[ResourceClaim, ...], old: tuple[ResourceClaim, ...], path: str
) -> Iterator[FieldError]:
    if len(new) > limits.MAX_CLAIMS:
        yield FieldError(ErrorType.TOO_MANY, path, f"must have at most {limits.MAX_CLAIMS} entries")
    previous = {claim.name: claim for claim in reversed(old)}
    seen = set()
    for index, claim in enumerate(new):
        at = f"{path}[{index}]"
        if claim.name in seen:
            yield FieldError(ErrorType.DUPLICATE, at, f"another claim is named {claim.name!r}")
        seen.add(claim.name)
        yield from _claim(claim, previous.get(claim.name), at)


def _claim(new: ResourceClaim, old: ResourceClaim | None, path: str) -> Iterator[FieldError]:
    yield from _union(new, old, path)
    if old is None:
        yield from _required(new.name, limits.LABEL.problems(new.name), join(path, "name"))
    for name, field in _CLAIM_SOURCES.items():
        source = getattr(new, field)
        if source is not None and (old is None or source != getattr(old, field)):
            for problem in limits.SUBDOMAIN.problems(source):
                yield FieldError(ErrorType.INVALID, join(path, name), problem)


def _required(value: str, problems: Iterable[str], path: str) -> list[FieldError]:
    if not value:
        return [FieldError(ErrorType.REQUIRED, path, "must not be empty")]
    return [FieldError(ErrorType.INVALID, path, problem) for problem in problems]
