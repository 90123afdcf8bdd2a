"""How a job's pods are to be placed."""

from typing import Annotated, Literal

from gpujob.api.model import Model, doc
from gpujob.workloadbuilder import BasicPolicy, DisruptionMode, ResourceClaim, SchedulingConstraints


class Gang(Model, frozen=True):
    min_count: Annotated[
        int | None,
        doc(
            "How many pods must be placed together. By default minAvailable, or the pods that "
            "dependsOn does not hold back if those are fewer.",
            minimum=1,
        ),
    ] = None
    min_group_count: Annotated[
        int | None,
        doc(
            "In place of minCount on a job whose tasks set scheduling or minAvailable: how many "
            "tasks must be placed together.",
            minimum=1,
        ),
    ] = None


class SchedulingPolicy(Model, frozen=True):
    basic: Annotated[
        BasicPolicy | None, doc("Place pods one by one. A disruption replaces only its pod.")
    ] = None
    gang: Annotated[
        Gang | None, doc("Place all pods or none. A disruption restarts all of them.")
    ] = None


class Scheduling(Model, frozen=True):
    scheduling_policy: Annotated[
        SchedulingPolicy | None,
        doc("Exactly one of basic and gang. By default gang for several pods and basic for one."),
    ] = None
    scheduling_constraints: Annotated[
        SchedulingConstraints | None, doc("Where the pods may be placed, relative to each other.")
    ] = None
    disruption_mode: Annotated[
        DisruptionMode | None, doc("Whether the scheduler evicts pods singly or all together.")
    ] = None
    resource_claims: Annotated[
        tuple[ResourceClaim, ...],
        doc("Device claims that all of the pods share.", maxItems=4, keyed_by="name"),
    ] = ()

    @property
    def gang(self) -> Gang | None:
        return self.scheduling_policy.gang if self.scheduling_policy else None

    @property
    def is_basic(self) -> bool:
        return self.scheduling_policy is not None and self.scheduling_policy.basic is not None


class NetworkTopology(Model, frozen=True):
    mode: Annotated[
        Literal["hard", "soft"] | None,
        doc("Whether the limit is a requirement (hard, the default) or a preference."),
    ] = None
    highest_tier_allowed: Annotated[
        int | None, doc("The highest tier of the network that the pods may span.", minimum=0)
    ] = None
    highest_tier_name: Annotated[str | None, doc("The same tier, by its name.", maxLength=253)] = (
        None
    )
