"""What the controller has read in a job's device claims."""

from typing import Annotated

from gpujob.api.model import Model, doc


class ClaimedDevices(Model, frozen=True):
    """One request of a ResourceClaim or ResourceClaimTemplate."""

    kind: Annotated[str, doc("ResourceClaim or ResourceClaimTemplate.")]
    name: Annotated[str, doc("That object's name.")]
    request: Annotated[str, doc("The request's name. Empty if the object has none.")] = ""
    resource: Annotated[
        str, doc("The resource that the devices count as. Empty if their driver is unknown.")
    ] = ""
    count: Annotated[int, doc("How many devices it asks for. Zero if unknown.", format="int64")] = 0
    varies: Annotated[bool, doc("Whether the number depends on the node.")] = False
