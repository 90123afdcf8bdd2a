"""Saves the ends of two logs before a restart deletes them: the first cause's and rank 0's."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from gpujob.api.facts import kept_logs
from gpujob.api.facts.kept_logs import KeptLog
from gpujob.api.facts.privacy import has_private_logs, is_log_private
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import FIELD_MANAGER, KIND
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Status
from gpujob.controller.log_turns import LogTurns
from gpujob.controller.obstacles import Blocked, require_ownership
from gpujob.controller.pod_ranks import read_ranks
from gpujob.controller.writes import Written
from gpujob.kube import SECRETS, Client, KubeError, NotFound
from gpujob.kube.log_ends import read_end
from gpujob.lifecycle import Plan
from gpujob.manifests.ownership import owned
from gpujob.runtime import Informer, Key

logger = logging.getLogger(__name__)

_FIRST_LOG_BYTES = 256 * 1024
_SECOND_LOG_BYTES = 32 * 1024
_READ_SECONDS = 5
_MOST_TASKS = 8  # Among which rank 0 is looked for.


@dataclass
class _Saving:
    tried: set[str] = field(default_factory=set)  # The keys of the latest restart.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class LogKeeper:
    """Saves logs for all the jobs of one controller. No decision depends on what it saves.

    It works between the status that calls for a restart and the deletions, so a controller that
    takes over finds the same pods to save. A log that is stored already is never replaced.
    """

    def __init__(
        self, client: Client, pods: Informer[Pod], turns: LogTurns, patience: timedelta
    ) -> None:
        self._client = client
        self._pods = pods
        self._turns = turns
        self._patience = patience.total_seconds()
        self._jobs: dict[Key, _Saving] = {}

    async def keep(self, job: Job, status: Status, pods: Collection[Pod], plan: Plan) -> None:
        """Save the logs of the pods that a restart is about to delete or reuse.

        Returns when they are safe, or when the restart has waited long enough.
        """
        may_keep = job.stored.kind == KIND and not has_private_logs(job.stored)
        if not (may_keep and status.phase.is_active and (status.attempt or status.failures)):
            return
        culprit, firsts = _worth_keeping(job, status, _leaving(job, status, pods, plan))
        if not (culprit or firsts):
            return
        saving = self._jobs.setdefault(Key(job.namespace, job.name), _Saving())
        keys = {kept_logs.key_of(pod): pod.uid for pod in filter(None, [culprit, *firsts])}
        if saving.tried >= keys.keys():
            return
        saving.tried = set(keys)
        staying = {pod.uid for pod, _ in plan.orders}

        async def save() -> None:
            async with self._turns.take(is_urgent=not staying.issuperset(keys.values())):
                await self._save(job, culprit, firsts, saving.writing)

        task = asyncio.create_task(save())
        saving.tasks.add(task)
        task.add_done_callback(saving.tasks.discard)
        if not {pod.uid for pod in plan.delete}.isdisjoint(keys.values()):
            # Hold the deletion back only for so long. A save that is late goes on, and may still
            # beat it.
            await asyncio.wait([task], timeout=self._patience)

    def forget(self, key: Key) -> list[asyncio.Task[None]]:
        tasks = list(self._jobs.pop(key, _Saving()).tasks)
        for task in tasks:
            task.cancel()
        return tasks

    async def close(self) -> None:
        tasks = [task for key in list(self._jobs) for task in self.forget(key)]
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _save(
        self, job: Job, culprit: Pod | None, firsts: list[Pod], writing: asyncio.Lock
    ) -> None:
        try:
            pods = [culprit] if culprit else []
            ranks = await read_ranks(self._client, job, [*pods, *firsts])
            rank_0 = next((pod for pod in firsts if ranks[pod.uid] == 0), None)
            pods += [rank_0] if rank_0 and rank_0 is not culprit else []
            logs = await asyncio.gather(
                *(
                    self._read(job, pod, ranks[pod.uid], size, is_culprit=pod is culprit)
                    for pod, size in zip(pods, (_FIRST_LOG_BYTES, _SECOND_LOG_BYTES), strict=False)
                )
            )
            found = ((pod, log) for pod, log in zip(pods, logs, strict=True) if log)
            if new := {kept_logs.key_of(pod): kept_logs.pack(log) for pod, log in found}:
                async with writing:
                    await self._store(job, new)
        except (KubeError, Blocked) as error:
            logger.warning("Cannot keep the logs of %s/%s: %s", job.namespace, job.name, error)

    async def _read(
        self, job: Job, pod: Pod, rank: int, size: int, *, is_culprit: bool
    ) -> KeptLog | None:
        first = job.main_container(pod.task)["name"]
        crash = (pod.failure or pod.last_crash) if is_culprit else None
        container = (crash.container if crash else "") or first
        if is_log_private(job, pod.task, container):
            return None
        best = None
        with suppress(KubeError, TimeoutError):
            ends = read_end(partial(self._last_lines, pod, container), size)
            async with asyncio.timeout(_READ_SECONDS), aclosing(ends):
                async for end in ends:
                    best = end
        if not best:
            return None
        place = (pod.name, pod.uid, pod.task, pod.index, rank, pod.attempt)
        name = "" if container == first else container
        return KeptLog(*place, name, pod.order is not None, best.is_whole, best.data)

    async def _last_lines(self, pod: Pod, container: str, count: int) -> AsyncGenerator[bytes]:
        chunks = self._client.logs(
            pod.name,
            namespace=pod.namespace,
            container=container,
            timestamps=True,
            tail_lines=count,
        )
        async with aclosing(chunks):
            opening = await anext(chunks, b"")
            # A log is asked for by name, and a late answer may be the next attempt's.
            holder = self._pods.store.get(Key(pod.namespace, pod.name))
            if holder and holder.uid != pod.uid:
                raise KubeError(f"pod {pod.name} has been replaced")
            yield opening
            async for chunk in chunks:
                yield chunk

    async def _store(self, job: Job, new: dict[str, str]) -> None:
        name = kept_logs.secret_name(job.stored)
        try:
            secret = await self._client.get(SECRETS, name, namespace=job.namespace)
        except NotFound:
            body: Object = {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name},
                "type": kept_logs.SECRET_TYPE,
                "data": kept_logs.what_fits({}, new),
            }
            await self._client.create(
                SECRETS, owned(job, body), field_manager=FIELD_MANAGER, into=Written
            )
            return
        require_ownership(job, secret)
        stored = secret.get("data", {})
        wanted = kept_logs.what_fits(stored, new)
        if changes := {key: wanted.get(key) for key in wanted.keys() ^ stored.keys()}:
            await self._client.patch(
                SECRETS,
                name,
                {"metadata": {"uid": secret["metadata"]["uid"]}, "data": changes},
                namespace=job.namespace,
                field_manager=FIELD_MANAGER,
                into=Written,
            )


def _leaving(job: Job, status: Status, pods: Collection[Pod], plan: Plan) -> list[Pod]:
    """The pods with a log that are being deleted, or told to begin another attempt."""
    candidates = (
        *plan.delete,
        *(pod for pod in pods if pod.deleted and pod.owner and pod.owner.uid == job.uid),
        *(pod for pod, _ in plan.orders if pod.attempt < status.attempt),
    )
    return [pod for pod in candidates if pod.has_log and pod.task in job.tasks]


def _worth_keeping(job: Job, status: Status, leaving: list[Pod]) -> tuple[Pod | None, list[Pod]]:
    """The latest first cause, and the pods that may be rank 0."""
    by_place = {(pod.name, pod.attempt): pod for pod in leaving}
    blamed = (
        pod
        for failure in reversed(status.failures)
        # An earlier pod of this name may have failed in the same attempt.
        if (pod := by_place.get((failure.pod, failure.attempt)))
        and (pod.failure or pod.disruption or failure.time >= pod.created)
    )
    culprit = next(blamed, None)
    firsts = {
        pod.task: pod
        for pod in leaving
        if pod.index == 0 and (culprit or pod.attempt < status.attempt)
    }
    return culprit, [firsts[task] for task in job.tasks if task in firsts][:_MOST_TASKS]
