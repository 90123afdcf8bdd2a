"""A provisioner that gives each claim a folder of the claim store, whatever its class and size."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from msgspec.json import Decoder

from gpujob.kube import AlreadyExists, Client, KubeError, NotFound, Resource
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.local import claim_store
from gpujob.local.initial_objects import create_claim
from gpujob.local.messages import notice
from gpujob.local.node.objects import HostPath, PersistentVolumeClaim
from gpujob.local.node.sources import Unavailable
from gpujob.runtime import Changed, Deleted, Listed, Watcher

_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
_SCAN_SECONDS = 2


async def claimed_folder(client: Client, namespace: str, name: str) -> HostPath:
    """Find the folder behind a claim. Raises Unavailable."""
    try:
        claim = await client.get(
            VOLUME_CLAIMS, name, namespace=namespace, into=PersistentVolumeClaim
        )
        if not claim.volume_name:
            raise Unavailable(f'the claim "{name}" is not bound')
        if claim.volume_name == _volume_name(claim):
            # Not the volume's path: that cannot be changed, and the folder may have moved.
            return HostPath(str(claim_store.folder_of(namespace, name)), "DirectoryOrCreate")
        spec = (await client.get(_VOLUMES, claim.volume_name))["spec"]
    except NotFound as error:
        raise Unavailable(str(error)) from None
    source = spec.get("hostPath") or spec.get("local")
    if source is None:
        raise Unavailable(f'the claim "{name}" is bound to a volume that is not on this machine')
    return HostPath(source["path"], source.get("type", ""))


class Provisioner:
    """Makes a volume for each claim. The controller manager then binds the two.

    Deleting a claim deletes its files. A temporary cluster deletes only the folders that it made,
    since the others hold what earlier runs wrote.
    """

    def __init__(self, client: Client, *, persistent: bool) -> None:
        self._client = client
        self._persistent = persistent
        self._made: set[tuple[str, str]] = set()
        self._known: set[tuple[str, str]] = set()  # Folders that need no claim made for them.

    async def serve(self) -> None:
        async for event in Watcher(
            self._client, VOLUME_CLAIMS, Decoder(PersistentVolumeClaim).decode
        ):
            with self._reporting_errors():
                match event:
                    case Listed(claim) | Changed(claim):
                        await self._provide(claim)
                    case Deleted(claim):
                        await self._reclaim(claim)

    async def restore_claims(self) -> None:
        """Make a claim for each folder of the store that has none."""
        for key in claim_store.stored():
            if key not in self._known and claim_store.folder_of(*key).exists():
                self._known.add(key)
                with self._reporting_errors():
                    await create_claim(self._client, *key)

    async def keep_restoring_claims(self) -> NoReturn:
        """Pick up the claims that `run --local` makes while this cluster is up."""
        while True:
            await asyncio.sleep(_SCAN_SECONDS)
            await self.restore_claims()

    async def _provide(self, claim: PersistentVolumeClaim) -> None:
        key = claim.namespace, claim.name
        self._known.add(key)
        if claim.volume_name or await self._is_for_an_existing_volume(claim):
            return
        # The claim of a pod's `ephemeral` volume must bind, but is never mounted.
        if not any(owner.kind == "Pod" for owner in claim.metadata.owner_references):
            if claim_store.add(*key, claim.spec):
                self._made.add(key)
            if not self._persistent:
                folder = claim_store.folder_of(*key)
                notice(f"The claim {claim.name} is the folder {folder}")
        spec = {
            "claimRef": _reference(claim),
            "accessModes": claim.spec["accessModes"],
            "capacity": claim.spec["resources"]["requests"],
            "storageClassName": claim.spec.get("storageClassName"),
            "hostPath": {"path": str(claim_store.folder_of(*key)), "type": "DirectoryOrCreate"},
        }
        with contextlib.suppress(AlreadyExists):
            body = {"metadata": {"name": _volume_name(claim)}, "spec": spec}
            await self._client.create(_VOLUMES, body)

    async def _reclaim(self, claim: PersistentVolumeClaim) -> None:
        key = claim.namespace, claim.name
        had_the_folder = claim.volume_name == _volume_name(claim)
        if key in self._made or (self._persistent and had_the_folder):
            await asyncio.to_thread(claim_store.remove, *key)
            self._made.discard(key)
            self._known.discard(key)
        with contextlib.suppress(NotFound):
            await self._client.delete(_VOLUMES, _volume_name(claim))

    async def _is_for_an_existing_volume(self, claim: PersistentVolumeClaim) -> bool:
        if claim.spec.get("selector") or claim.spec.get("storageClassName") == "":
            return True  # Both say that the claim wants no new volume.
        volumes = await self._client.list(_VOLUMES)
        return any(_is_offered(volume["spec"], claim) for volume in volumes.items)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (KubeError, OSError) as error:
            notice(f"The local cluster could not serve a claim: {error}.")


def _volume_name(claim: PersistentVolumeClaim) -> str:
    return f"pvc-{claim.uid}"


def _reference(claim: PersistentVolumeClaim) -> dict[str, str]:
    return {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}


def _is_offered(volume: dict[str, Any], claim: PersistentVolumeClaim) -> bool:
    if reserved := volume.get("claimRef"):
        return all(reserved.get(key, value) == value for key, value in _reference(claim).items())
    return bool(volume.get("storageClassName", "") == claim.spec.get("storageClassName", ""))
