"""The device claims that a task's pods have, under Dynamic Resource Allocation."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import msgspec

from gpujob.api.model import Object
from gpujob.api.pods.requests import Amounts, add_up
from gpujob.api.types.devices import ClaimedDevices
from gpujob.api.types.spec import Spec, TaskSpec

TEMPLATE = "ResourceClaimTemplate"
CLAIM = "ResourceClaim"


class DeviceClaim(NamedTuple):
    kind: str
    name: str
    is_shared: bool
    """Whether all pods use the same devices. Otherwise each gets its own."""

    def among(self, known: Iterable[ClaimedDevices]) -> list[ClaimedDevices]:
        """What this claim asks for. Empty if it has not been read."""
        return [entry for entry in known if (entry.kind, entry.name) == (self.kind, self.name)]


def claims_of(spec: Spec, task: TaskSpec, scheduler: str) -> dict[str, DeviceClaim]:
    """A pod's claims, by the names that its containers use.

    Only the native back end makes one claim for a whole group from a template in `scheduling`.
    """
    blocks = filter(None, (spec.scheduling, task.scheduling))
    of_group = (msgspec.to_builtins(entry) for block in blocks for entry in block.resource_claims)
    of_pod = (task.template.get("spec") or {}).get("resourceClaims") or ()
    return {
        **{entry["name"]: _claim(entry, in_group=scheduler == "native") for entry in of_group},
        **{entry.get("name"): _claim(entry, in_group=False) for entry in of_pod},
    }


def amounts(entries: Iterable[ClaimedDevices]) -> Amounts:
    """The devices as requests for resources, without those that cannot be counted."""
    return add_up({e.resource: Decimal(e.count)} for e in entries if e.resource and e.count)


def _claim(entry: Object, *, in_group: bool) -> DeviceClaim:
    if template := entry.get("resourceClaimTemplateName"):
        return DeviceClaim(TEMPLATE, template, in_group)
    return DeviceClaim(CLAIM, entry.get("resourceClaimName") or "", True)
