"""A provisioner that gives each claim a folder, whatever its class and size."""

import contextlib
from pathlib import Path
from typing import Any

from gpujob.kube import AlreadyExists, Client, NotFound, Resource
from gpujob.local import folders
from gpujob.local.node.objects import Claim, HostPath
from gpujob.local.node.sources import Unavailable

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)


async def claimed_folder(client: Client, namespace: str, name: str) -> HostPath:
    try:
        claim = await client.get(CLAIMS, name, namespace=namespace, into=Claim)
        if not claim.spec.volume_name:
            raise Unavailable(f'the claim "{name}" is not bound')
        spec = (await client.get(_VOLUMES, claim.spec.volume_name))["spec"]
    except NotFound as error:
        raise Unavailable(str(error)) from None
    source = spec.get("hostPath") or spec.get("local")
    if source is None:
        raise Unavailable(f'the claim "{name}" is bound to a volume that is not on this machine')
    return HostPath(source["path"], source.get("type", ""))


class Provisioner:
    """It makes the volume. The controller manager then binds the two."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client = client
        self._folder = folder

    async def provide(self, claim: Claim) -> None:
        if claim.spec.volume_name or await self._is_for_an_existing_volume(claim):
            return
        spec = {
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
            "accessModes": claim.spec.access_modes,
            "capacity": claim.spec.resources.requests,
            "storageClassName": claim.spec.storage_class_name,
            "hostPath": {"path": str(self._folder / claim.uid), "type": "DirectoryOrCreate"},
        }
        with contextlib.suppress(AlreadyExists):
            body = {"metadata": {"name": f"pvc-{claim.uid}"}, "spec": spec}
            await self._client.create(_VOLUMES, body)

    async def reclaim(self, claim: Claim) -> None:
        folders.remove(self._folder / claim.uid)
        with contextlib.suppress(NotFound):
            await self._client.delete(_VOLUMES, f"pvc-{claim.uid}")

    async def _is_for_an_existing_volume(self, claim: Claim) -> bool:
        if claim.spec.selector or claim.spec.storage_class_name == "":
            return True  # Both say that the claim wants no new volume.
        volumes = await self._client.list(_VOLUMES)
        return any(_is_offered(volume["spec"], claim) for volume in volumes.items)


def _is_offered(volume: dict[str, Any], claim: Claim) -> bool:
    if reserved := volume.get("claimRef"):
        identity = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
        return all(reserved.get(key, value) == value for key, value in identity.items())
    return bool(volume.get("storageClassName", "") == (claim.spec.storage_class_name or ""))
