"""Creates, stops and deletes one job's pods."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import FIELD_MANAGER, REVISION_ANNOTATION
from gpujob.api.pods.reader import STOP_DEADLINE_SECONDS
from gpujob.api.pods.record import Pod
from gpujob.api.types.recovery import Order
from gpujob.controller.obstacles import (
    Blocked,
    blocked_by,
    invalid_spec,
    require_ownership,
    still_there,
)
from gpujob.controller.throttle import Throttle
from gpujob.controller.writes import Writes, Written
from gpujob.kube import (
    PODS,
    AlreadyExists,
    ApiError,
    Client,
    Conflict,
    Invalid,
    KubeError,
    NotFound,
)
from gpujob.lifecycle import Slot
from gpujob.manifests.pods import field_in_job
from gpujob.runtime import Informer

# The statuses with which an admission policy, or a quota on pods that have a deadline, refuses.
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class PodWriter:
    def __init__(
        self, client: Client, job: Job, pods: Informer[Pod], writes: Writes, throttle: Throttle
    ) -> None:
        self._spread = throttle.spread
        self._client = client
        self._job = job
        self._pods = pods
        self._writes = writes

    async def create(self, slots: Sequence[Slot], manifest: Callable[[Slot], Object]) -> None:
        await self._spread(slots, lambda slot: self._create(slot, manifest(slot)))

    async def create_spares(
        self, names: Sequence[str], slot: Slot, manifest: Callable[[str], Object]
    ) -> None:
        await self._spread(names, lambda name: self._create(slot, manifest(name)))

    async def rehearse(self, slot: Slot, manifest: Object) -> None:
        """Create a pod as a dry run. Raises only if the API server finds it malformed."""
        try:
            await self._client.create(PODS, manifest, dry_run=True, into=Written)
        except KubeError as error:
            if (blocked := self._blocked(error, slot, manifest)).kind == "mistake":
                raise blocked from error

    async def delete(self, pods: Sequence[Pod], *, grace_seconds: int | None = None) -> None:
        await self._spread(pods, lambda pod: self._delete(pod, grace_seconds))

    async def stop(self, pods: Sequence[Pod]) -> None:
        """End the pods' containers and keep their logs, by giving each a deadline in the past."""
        change = {"spec": {"activeDeadlineSeconds": STOP_DEADLINE_SECONDS}}

        async def stop(pod: Pod) -> None:
            try:
                await self._patch(pod.name, pod.uid, change)
            except ApiError as error:
                if error.status not in _REFUSALS:
                    raise
                with suppress(Conflict):  # It was a namesake that refused.
                    await self._delete(pod)  # Its GPUs matter more than its log.

        await self._spread(pods, stop)

    async def annotate(self, pods: Sequence[Pod], annotations: Object) -> None:
        change = {"metadata": {"annotations": annotations}}
        await self._spread(pods, lambda pod: self._patch(pod.name, pod.uid, change))

    async def give_orders(
        self, orders: Sequence[tuple[Pod, Order]], metadata: Callable[[Pod, Order], Object]
    ) -> None:
        """Patch each pod with the `metadata` that holds its supervisor's order."""

        async def give(given: tuple[Pod, Order]) -> None:
            await self._patch(given[0].name, given[0].uid, {"metadata": metadata(*given)})

        await self._spread(orders, give)

    async def _delete(self, pod: Pod, grace_seconds: int | None = None) -> None:
        write = self._client.delete(
            PODS,
            pod.name,
            namespace=pod.namespace,
            uid=pod.uid,
            grace_seconds=grace_seconds,
            into=Written,
        )
        await self._unless_gone(write)

    async def _create(self, slot: Slot, manifest: Object) -> None:
        try:
            try:
                write = self._client.create(
                    PODS, manifest, field_manager=FIELD_MANAGER, into=Written
                )
                await self._writes.track(self._pods, write)
            except AlreadyExists:
                await self._meet_namesake(slot, manifest["metadata"])
        except KubeError as error:
            raise self._blocked(error, slot, manifest) from error

    async def _meet_namesake(self, slot: Slot, wanted: Object) -> None:
        """Take up a pod of the wanted name if the job owns it, and report the clash if not."""
        name = wanted["name"]
        try:
            existing = await self._client.get(PODS, name, namespace=self._job.namespace)
        except NotFound:
            raise still_there("Pod", name, slot) from None
        require_ownership(self._job, existing, slot)
        # It is the job's, but the watch selects by label: someone took one off, or Volcano's
        # controller made the pod. With its labels it is seen, and the state machine decides.
        found = existing["metadata"]
        revision = {REVISION_ANNOTATION: wanted["annotations"][REVISION_ANNOTATION]}
        metadata = {
            "labels": wanted["labels"] | found.get("labels", {}),
            "annotations": revision | found.get("annotations", {}),
        }
        await self._patch(name, found["uid"], {"metadata": metadata})

    async def _patch(self, name: str, uid: str, change: Object) -> None:
        # A UID cannot change, so naming it makes the patch fail on a namesake.
        body = change | {"metadata": change.get("metadata", {}) | {"uid": uid}}
        await self._unless_gone(
            self._client.patch(
                PODS,
                name,
                body,
                namespace=self._job.namespace,
                field_manager=FIELD_MANAGER,
                into=Written,
            )
        )

    async def _unless_gone(self, write: Awaitable[Written]) -> None:
        with suppress(NotFound):  # The watch will bring that news.
            await self._writes.track(self._pods, write)

    def _blocked(self, error: KubeError, slot: Slot, manifest: Object) -> Blocked:
        blocked = blocked_by(error, "Pod", manifest["metadata"]["name"], slot)
        if blocked.kind == "mistake" and isinstance(error, Invalid):
            mistakes = (
                f"{field_in_job(self._job, slot.task, cause.field)}: {cause.message}"
                for cause in error.causes
            )
            return invalid_spec("; ".join(mistakes), slot)
        return blocked
