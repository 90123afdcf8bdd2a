"""Reads the objects of Dynamic Resource Allocation, for the controller and the SDK alike."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec

from gpujob.api.facts.claims import CLAIM, TEMPLATE, DeviceClaim
from gpujob.api.job import Job
from gpujob.api.types.devices import ClaimedDevices
from gpujob.capacity.devices import Devices, read_device_class, read_slice, takes_whole_nodes
from gpujob.kube import Client, Forbidden, NotFound, Resource

T = TypeVar("T")

_API = "resource.k8s.io/v1"
CLASSES = Resource(_API, "DeviceClass", "deviceclasses", namespaced=False)
SLICES = Resource(_API, "ResourceSlice", "resourceslices", namespaced=False)
CLAIMS = Resource(_API, CLAIM, "resourceclaims")
TEMPLATES = Resource(_API, TEMPLATE, "resourceclaimtemplates")


class ReadClaims(NamedTuple):
    devices: tuple[ClaimedDevices, ...]
    """What the claims that could be read ask for."""
    missing: list[DeviceClaim]


async def is_served(client: Client) -> bool:
    """Whether the cluster has Dynamic Resource Allocation, as from Kubernetes 1.34 on.

    It asks discovery, since a list of an unknown kind would be refused as forbidden.
    """
    with suppress(Forbidden, NotFound):
        return bool(await client.resource_for(SLICES.api_version, SLICES.kind))
    return False


async def read_devices(client: Client) -> Devices | None:
    """The cluster's devices, or None if they may not be listed."""
    if not await is_served(client):
        return Devices()
    with suppress(Forbidden):
        slices = await _list(client, SLICES, read_slice)
        return Devices(await _list(client, CLASSES, read_device_class) if slices else (), slices)
    return None


async def read_claims(client: Client, job: Job) -> ReadClaims:
    """Read the job's claims and templates. One that may not be read is left out."""
    found, missing = [], []
    for claim in job.distinct_claims if await is_served(client) else ():
        resource = TEMPLATES if claim.kind == TEMPLATE else CLAIMS
        try:
            found.append(
                (claim.kind, await client.get(resource, claim.name, namespace=job.namespace))
            )
        except NotFound:
            missing.append(claim)
        except Forbidden:
            pass
    classes, slices = [], []
    with suppress(Forbidden):
        if found:
            classes = await _list(client, CLASSES, read_device_class)
        if any(takes_whole_nodes(kind, claim) for kind, claim in found):
            slices = await _list(client, SLICES, read_slice)
    devices = Devices(classes, slices)
    entries = (entry for kind, claim in found for entry in devices.claimed_by(kind, claim))
    return ReadClaims(tuple(entries), missing)


async def _list(client: Client, resource: Resource, read: Callable[[msgspec.Raw], T]) -> list[T]:
    return [*map(read, (await client.list(resource, into=msgspec.Raw)).items)]
