"""Creates, resizes and deletes one job's groups."""

from collections.abc import Sequence

from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import FIELD_MANAGER, REVISION_ANNOTATION
from gpujob.controller.obstacles import blocked_by, require_ownership, still_there
from gpujob.controller.placement.watches import Watches
from gpujob.controller.writes import Writes, Written
from gpujob.gang import Groups, Kind
from gpujob.kube import AlreadyExists, Client, Conflict, KubeError, NotFound
from gpujob.manifests.ownership import owned
from gpujob.runtime import Key


class GroupWriter:
    def __init__(self, client: Client, job: Job, watches: Watches, writes: Writes) -> None:
        self._client = client
        self._job = job
        self._watches = watches
        self._writes = writes

    async def converge(self, groups: Groups) -> None:
        """Create, change and delete groups until they are as wanted. Raises `Blocked`.

        They go one at a time, because each may refer to the one before.
        """
        surplus = {_title(group): group for group in groups.found}
        for group in groups.wanted:
            try:
                if (existing := surplus.pop(_title(group), None)) is None:
                    await self._create(group)
                elif groups.update:
                    await self._update(existing, group)
            except KubeError as error:
                raise blocked_by(error, *_title(group)) from error
        await self._delete(list(surplus.values()))

    async def _delete(self, groups: Sequence[Object]) -> None:
        for group in reversed(groups):
            resource = await self._client.resource_for(*_kind(group))
            name, uid = group["metadata"]["name"], group["metadata"]["uid"]
            self._watches.deleted.add(uid)
            try:
                await self._client.delete(resource, name, namespace=self._job.namespace, uid=uid)
            except KubeError as error:
                self._watches.deleted.discard(uid)
                if not isinstance(error, NotFound | Conflict):
                    raise

    async def _create(self, group: Object) -> None:
        informer = await self._watches.informer(_kind(group))
        if namesake := informer.store.get(Key(self._job.namespace, group["metadata"]["name"])):
            require_ownership(self._job, namesake.body)
            raise still_there(*_title(group))
        resource = await self._client.resource_for(*_kind(group))
        write = self._client.create(
            resource, self._manifest(group), field_manager=FIELD_MANAGER, into=Written
        )
        try:
            await self._writes.track(informer, write)
        except AlreadyExists:  # The cache will soon say whose it is.
            raise still_there(*_title(group)) from None

    async def _update(self, existing: Object, group: Object) -> None:
        # The hash is for servers that respell a quantity or prune a field: that is no change.
        stamp = existing["metadata"].get("annotations", {}).get(REVISION_ANNOTATION)
        if existing["spec"] == group["spec"] or stamp == fingerprint(group["spec"]):
            return
        manifest = self._manifest(group)
        manifest["metadata"]["uid"] = existing["metadata"]["uid"]
        resource = await self._client.resource_for(*_kind(group))
        write = self._client.apply(
            resource, manifest, field_manager=FIELD_MANAGER, force=True, into=Written
        )
        await self._writes.track(await self._watches.informer(_kind(group)), write)

    def _manifest(self, group: Object) -> Object:
        """A group as it is written: without the status and the metadata that the server added."""
        given = group["metadata"]
        stamp = {REVISION_ANNOTATION: fingerprint(group["spec"])}
        metadata = {
            "name": given["name"],
            "labels": given.get("labels", {}),
            "annotations": given.get("annotations", {}) | stamp,
        }
        parts = {field: group[field] for field in ("apiVersion", "kind", "spec")}
        return owned(self._job, parts | {"metadata": metadata})


def _kind(group: Object) -> Kind:
    return Kind(group["apiVersion"], group["kind"])


def _title(group: Object) -> tuple[str, str]:
    return group["kind"], group["metadata"]["name"]
