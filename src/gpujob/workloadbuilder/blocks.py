"""The building blocks that a controller embeds in its own API.

Limits are declared in `extra_json_schema`, which msgspec publishes but does not enforce. They
reach a generated CRD, while invalid input still decodes and can be reported at the user's field.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from gpujob.workloadbuilder import limits

_COUNT = {"format": "int32", "minimum": 1, "maximum": limits.MAX_COUNT}


class _Block(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class BasicPolicy(_Block, frozen=True, kw_only=True):
    """Members are scheduled independently of each other."""


class GangPolicy(_Block, frozen=True, kw_only=True):
    """Pods are scheduled together or not at all."""

    min_count: Annotated[
        int | None,
        Meta(
            description="How many pods must fit before any of them is bound to a node. "
            "The controller chooses when it is unset.",
            extra_json_schema=_COUNT,
        ),
    ] = None


class CompositeGangPolicy(_Block, frozen=True, kw_only=True):
    """Child groups are scheduled together or not at all."""

    min_group_count: Annotated[
        int | None,
        Meta(
            description="How many child groups must fit before any of them is placed. "
            "The controller chooses when it is unset.",
            extra_json_schema=_COUNT,
        ),
    ] = None


class SchedulingPolicy(_Block, frozen=True, kw_only=True):
    """How a group's pods are scheduled. Exactly one member is set."""

    basic: Annotated[
        BasicPolicy | None, Meta(description="Schedule each pod as soon as it fits.")
    ] = None
    gang: Annotated[
        GangPolicy | None, Meta(description="Schedule the pods together or not at all.")
    ] = None


class CompositeSchedulingPolicy(_Block, frozen=True, kw_only=True):
    """How a composite's child groups are scheduled. Exactly one member is set."""

    basic: Annotated[
        BasicPolicy | None, Meta(description="Schedule each child group as soon as it fits.")
    ] = None
    gang: Annotated[
        CompositeGangPolicy | None,
        Meta(description="Schedule the child groups together or not at all."),
    ] = None


class TopologyConstraint(_Block, frozen=True, kw_only=True):
    """Keeps a group within one domain, such as a rack."""

    key: Annotated[
        str,
        Meta(
            description="A node label. Every member runs on nodes that share one value of it.",
            extra_json_schema=limits.LABEL_KEY_SCHEMA,
        ),
    ]


class SchedulingConstraints(_Block, frozen=True, kw_only=True):
    """Where a group may be placed."""

    topology: Annotated[
        tuple[TopologyConstraint, ...] | None,
        Meta(
            description="The domain that the members must share. At most one entry.",
            extra_json_schema={"maxItems": limits.MAX_TOPOLOGY},
        ),
    ] = None


class DisruptSingle(_Block, frozen=True, kw_only=True):
    """Members can be evicted one at a time."""


class DisruptAll(_Block, frozen=True, kw_only=True):
    """Members are evicted together."""


class DisruptionMode(_Block, frozen=True, kw_only=True):
    """How the scheduler may evict a group. Exactly one member is set."""

    single: Annotated[
        DisruptSingle | None, Meta(description="Members can be evicted one at a time.")
    ] = None
    all: Annotated[
        DisruptAll | None,
        Meta(description="Evicting one member evicts them all. Needs the gang policy."),
    ] = None


class ResourceClaim(_Block, frozen=True, kw_only=True):
    """A DRA claim that a group's pods share. Exactly one of its two sources is set."""

    name: Annotated[
        str,
        Meta(
            description="The name by which pods refer to the claim. Unique within the group.",
            extra_json_schema=limits.LABEL.schema,
        ),
    ]
    resource_claim_name: Annotated[
        str | None,
        Meta(
            description="An existing ResourceClaim in the same namespace.",
            extra_json_schema=limits.SUBDOMAIN.schema,
        ),
    ] = None
    resource_claim_template_name: Annotated[
        str | None,
        Meta(
            description="A ResourceClaimTemplate in the same namespace, from which one claim "
            "is made for the whole group.",
            extra_json_schema=limits.SUBDOMAIN.schema,
        ),
    ] = None
