"""One pass over one job: observe, decide, store the status, act."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Generic

from gpujob import gang
from gpujob.api.draft import PodDraft
from gpujob.api.facts.hooks import cut_grace, has_hook
from gpujob.api.facts.milestones import has_ended
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Object
from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.types.recovery import Order
from gpujob.api.types.status import Phase, Status
from gpujob.controller import events, nodes, quota, sentinels, side_objects
from gpujob.controller.claims import count_claims
from gpujob.controller.clock import Clock
from gpujob.controller.job_cache import JobCache, Probes
from gpujob.controller.kind import JobKind
from gpujob.controller.log_keeper import LogKeeper
from gpujob.controller.node_memory import NodeMemory
from gpujob.controller.obstacles import Blocked, invalid_spec
from gpujob.controller.placement import Placer
from gpujob.controller.pod_writer import PodWriter
from gpujob.controller.sequencer import Sequencer
from gpujob.controller.step_reader import StepReader
from gpujob.controller.supervisors import Listener
from gpujob.controller.throttle import Throttle
from gpujob.controller.writes import Writes
from gpujob.inpod.supervisor.protocol import RUN, SPARE
from gpujob.kube import Conflict, NotFound
from gpujob.lifecycle import (
    Announcement,
    Observed,
    Plan,
    Slot,
    Timings,
    decide,
    sequencing,
    suspect_nodes,
)
from gpujob.manifests import JobManifests, supervision
from gpujob.runtime.records import R, key_of

# The grace period of pods that are given back. It is short, since another gang is waiting for their
# GPUs. Ranks that never met their peers have nothing to save, and one that runs as process 1
# ignores SIGTERM.
_GIVE_BACK_GRACE_SECONDS = 3
_LONGEST_SILENCE = timedelta(seconds=8)
_MOST_WARNINGS = 3
_LOOK_FOR_STEPS = timedelta(seconds=1)
# Long enough for the watches to show a new sentinel, or that the job itself was deleted.
_REPAIR_DELAY = timedelta(seconds=2)
_REPAIR_AGAIN = timedelta(minutes=5)  # After a repair that left no sentinel.
_NEVER = datetime.max.replace(tzinfo=UTC)
_NO_FINDINGS = Probes()


@dataclass
class JobPass(Generic[R]):
    kind: JobKind[R]
    record: R
    job: Job
    pods: list[Pod]
    cache: JobCache
    writes: Writes
    timings: Timings
    placer: Placer
    throttle: Throttle
    sequencer: Sequencer
    log_keeper: LogKeeper
    step_reader: StepReader
    listener: Listener | None
    node_memory: NodeMemory
    clock: Clock

    def __post_init__(self) -> None:
        self.now = self.clock()
        self._client = self.kind.client
        self._pod_writer = PodWriter(
            self._client, self.job, self.kind.pods, self.writes, self.throttle
        )
        self._rank_pods = [pod for pod in self.pods if not pod.spare]
        self._unread_claim: Blocked | None = None
        self._version = self.record.resource_version
        self._wake_times: list[datetime | None] = []
        self.place_holders: list[Pod] = []  # Deleted, but they keep the job's place in its queue.

    async def run(self) -> datetime | None:
        """Make the pass, and return when the job wants its next if nothing changes before then."""
        plan, placing = await self._decide()
        status = plan.status or self.job.stored.status
        if status is None or self.job.stored.metadata.deletion_timestamp:
            return None
        status = await self.step_reader.split(self.job, status, self._rank_pods, plan)
        if status.gpu_seconds and status.gpu_seconds.unsplit:
            self._wake_times.append(self.now + _LOOK_FOR_STEPS)
        self.place_holders = placing.kept(status) if placing else []
        try:
            stored = await self._store(status, plan)
        except (Conflict, NotFound):
            # The job has changed, so the plan is void. The change usually brings a pass sooner.
            return self.now + timedelta(seconds=1)
        self._follow_assignment(status)
        try:
            await self._act(plan, placing, status)
        finally:
            for event in self._events(plan, status) if stored else ():
                await events.post(self._client, self.job, event, self.now)
        if not plan.create:
            self.cache.manifests = None
        times = [plan.wake_at, placing.wake_at if placing else None, *self._wake_times]
        return min(filter(None, times), default=None)

    async def create_first_pods(self) -> None:
        """Create a new job's pods before the cluster's pods have been listed.

        This is the one step that needs no view of them, since a pod that exists is not made twice.
        """
        plan, placing = await self._decide()
        if plan.status and plan.store_within:
            await self._build(plan, placing, plan.status)

    @property
    def _manifests(self) -> JobManifests:
        self.cache.manifests = self.cache.manifests or JobManifests(self.job)
        return self.cache.manifests

    @cached_property
    def _avoided_by_all(self) -> list[str]:
        return self.node_memory.avoided()

    def _follow_assignment(self, status: Status) -> None:
        """Make pods and orders from now on for the size and the ranks' pods in this status."""
        if not self.job.asks_to_move_ranks:
            return
        cache, before = self.cache, self.job.stored.status
        if cache.blocked and before and before.assignment != status.assignment:
            cache.unblock()  # The pod that was refused may no longer be needed.
        job = self.job = self.job.with_assignment(status.assignment)
        drafted = cache.manifests.job if cache.manifests else job
        if (drafted.replicas, drafted.moved_ranks) != (job.replicas, job.moved_ranks):
            cache.manifests = None

    def _events(self, plan: Plan, status: Status) -> list[Announcement]:
        return [*self.kind.events(self.job, status), *plan.events, *self._warnings(status)]

    def _warnings(self, status: Status) -> list[Announcement]:
        """Events for the spec's warnings, once in each run, for those who use kubectl."""
        before = self.job.stored.status
        if not self.cache.is_valid or (before and before.revision == status.revision):
            return []
        warnings = self._manifests.warnings[:_MOST_WARNINGS]
        return [Announcement("Warning", "SpecWarning", str(warning)) for warning in warnings]

    async def _decide(self) -> tuple[Plan, gang.GangPlan | None]:
        """Observe the job, and ask the state machine for a plan.

        The scheduler is consulted only for a job that wants pods, or is about to.
        """
        await self._count_claims()
        job, observed = self.job, await self._observe()
        observed = self.sequencer.observe(job.stored, observed)
        if (
            not self.cache.is_valid
            or job.stored.metadata.deletion_timestamp
            or sequencing.waits_for_others(job.stored)
        ):
            self.placer.forget(key_of(self.record))
            return decide(job, observed, self.now, self.timings), None
        if job.stored.status and not job.stored.status.phase.is_active:
            plan = decide(job, observed, self.now, self.timings)
            if not (plan.status and plan.status.phase.is_active):
                return plan, None
        blocked = observed.obstacle is not None
        placing = await self.placer.plan(job, self._rank_pods, self.now, blocked=blocked)
        pods = placing.without_place_holders(observed.pods)
        observed = replace(observed, pods=pods, placement=placing.placement)
        return decide(job, observed, self.now, self.timings), placing

    async def _count_claims(self) -> None:
        if self.cache.is_valid:
            self.job, self._unread_claim = await count_claims(self._client, self.job, self.pods)
        if self.job.claimed != self.cache.claimed:
            self.cache.claimed, self.cache.manifests = self.job.claimed, None

    async def _observe(self) -> Observed:
        """Gather what a decision needs beside the job and its pods, such as logs and lost nodes."""
        cache = self.cache
        probes = cache.probes = cache.probes or Probes()
        suspects = suspect_nodes(self.pods, self.now, self.timings, self.job.stored.status)
        await probes.failure_logs.fetch(self._client, self.job, self._rank_pods)
        await probes.stall.look(self._client, self._pod_writer, self.job, self._rank_pods, self.now)
        pods = await probes.starts.explain(self._client, self.job, self.pods, self.now)
        is_idle = await probes.idleness.is_idle(
            self._client, self._pod_writer, self.job, self._rank_pods, self.now
        )
        self._wake_times += [p.next_look for p in (probes.stall, probes.starts, probes.idleness)]
        bare = side_objects.needs_none(self.job) and not (self.listener or has_hook(self.job))
        observed = Observed(
            pods=pods,
            obstacle=cache.obstacle,
            spare_obstacle=cache.spare_obstacle,
            lost_nodes={node for node in suspects if await nodes.is_lost(self._client, node)},
            stalled=probes.stall.stalled,
            stacks=probes.stall.groups,
            has_stepped=probes.stall.has_stepped,
            idle=is_idle,
            log_tails=probes.failure_logs.tails,
            missing_mounts=probes.starts.missing,
            provisioned=bare or cache.provisioned_for is not None,
            released=bare or cache.released,
        )
        if self.listener:
            observed = await self.listener.observe(self.job, observed)
        observed = await probes.secrets.apply(self._client, self.job, observed)
        if probes == _NO_FINDINGS:
            cache.probes = None
        return observed

    async def _store(self, status: Status, plan: Plan) -> bool:
        """Write the status if it is due, and say whether it was."""
        cache = self.cache
        terminating = len(plan.delete) + sum(pod.deleted is not None for pod in self.pods)
        body = self.kind.status_to_store(self.record, self.job, status, terminating, self.now)
        sent = status, terminating
        # An older CRD prunes newer fields, and sending them again would change nothing.
        if body is None or cache.last_write == hash((sent, self._version)):
            cache.unstored_since = None
            return False
        cache.unstored_since = min(cache.unstored_since or self.now, self.now)
        if (due := cache.unstored_since + plan.store_within) > self.now:
            self._wake_times.append(due)
            return False
        latest = cache.unstored_since + _LONGEST_SILENCE
        # Put off a status that only says Pending while pods are being written. It costs the server
        # as much as three pods, and other jobs are waiting for theirs.
        if plan.says_only_pending and self.throttle.in_flight and self.now < latest:
            self.throttle.when_idle(self.job.uid, self.writes.ask_for_a_pass)
            self._wake_times.append(latest)
            return False
        self._version = await self.kind.store_status(self.record, body, self.writes)
        cache.unstored_since, cache.last_write = None, hash((sent, self._version))
        return True

    async def _act(self, plan: Plan, placing: gang.GangPlan | None, status: Status) -> None:
        """Carry out a plan whose status is stored, or need not be."""
        await self.log_keeper.keep(self.job, status, self._rank_pods, plan)
        grace = _GIVE_BACK_GRACE_SECONDS if status.given_back else cut_grace(self.job, status)
        await self._pod_writer.delete(plan.delete, grace_seconds=grace)
        await self._pod_writer.delete(plan.force_delete, grace_seconds=0)
        await self._pod_writer.stop(plan.stop)
        await self._build(plan, placing, status)
        await self._pod_writer.give_orders(
            plan.orders, lambda pod, order: self._order_metadata(pod, order, status)
        )
        if status.phase is Phase.HELD:  # Its groups stay as they are.
            self.placer.forget(key_of(self.record))
        elif not status.phase.is_active:
            await self.placer.release(self.job, status, self.writes, self.now)
        if plan.release:
            await self._release(status)
        # Delete the job only if its ending was stored before this pass, so that the history has
        # recorded it first.
        is_due = plan.delete_job and has_ended(self.job.stored)
        if is_due and not self.sequencer.is_awaited(self.job.stored):
            with suppress(NotFound):  # A conflict is retried: its TTL may have been raised.
                await self._client.delete(
                    self.kind.resource,
                    self.job.name,
                    namespace=self.job.namespace,
                    uid=self.job.uid,
                    resource_version=self._version,
                    propagation="Foreground",
                )

    async def _build(self, plan: Plan, placing: gang.GangPlan | None, status: Status) -> None:
        """Make side objects and pods. What stands in the way goes into the next decision."""
        cache, obstacle = self.cache, self.cache.obstacle
        if obstacle and not (obstacle.retry_at and obstacle.retry_at <= self.now):
            return
        starting = {slot.task for slot in plan.create}
        try:
            if self._unread_claim and (plan.provision or plan.create):
                raise self._unread_claim
            groups = gang.Groups()
            if placing:
                groups = await self.placer.groups(
                    placing, status, starting, lambda t, g: self._manifest(Slot(t, 0), status, g)
                )
            await self.placer.write(self.job, groups, self.writes)
            if plan.provision and cache.provisioned_for != status.attempt:
                await self._provision(status, groups)
            elif status.phase.is_active and status.provisioned_generation:
                await self._repair()
            taken = {Slot(pod.task, pod.index) for pod in self.place_holders}
            await self._create([s for s in plan.create if s not in taken], status, groups)
            await self._create_spares(plan.create_spares, status, groups)
        except InvalidJob as invalid:
            cache.block(invalid_spec(invalid), self.now)
        except Blocked as blocked:
            cache.block(blocked, self.clock())
        else:
            cache.unblock()
        if cache.obstacle != obstacle:
            self._wake_times.append(self.now)

    async def _provision(self, status: Status, groups: gang.Groups) -> None:
        """Make the objects that the pods need, such as Services and Secrets."""
        tasks = [task.name for task in self.job.tasks.values() if task.replicas]
        if len(tasks) > 1 and status.attempt == 0 and not self.pods:
            # A mistake in the last task must be found before the first task's pods exist.
            for slot in (Slot(task, 0) for task in tasks):
                await self._pod_writer.rehearse(slot, self._manifest(slot, status, groups))
        await side_objects.provision(self._client, self.job, self._manifests.objects)
        self.cache.provisioned_for = status.attempt
        self._wake_times.append(self.now)

    async def _repair(self) -> None:
        """Bring back side objects that someone has deleted."""
        cache, spec = self.cache, self.job.spec
        if not (
            spec.plugins or spec.idle_timeout or self.listener or has_hook(self.job)
        ) or sentinels.is_intact(self.kind.sentinels, self.job):
            cache.repair_at = None
            return
        cache.repair_at = cache.repair_at or self.now + _REPAIR_DELAY
        if cache.repair_at <= self.now:
            objects = [side for side in self._manifests.objects if not side.outlives_run]
            await side_objects.ensure(self._client, self.job, objects)
            cache.repair_at = self.now + _REPAIR_AGAIN if objects else _NEVER
        if cache.repair_at != _NEVER:
            self._wake_times.append(cache.repair_at)

    async def _create(self, slots: list[Slot], status: Status, groups: gang.Groups) -> None:
        """Create pods. After a refusal, the pod that was refused goes first."""
        if (blocked := self.cache.blocked) and blocked.slot in slots:
            idle = all(pod.has_ended for pod in self.pods)
            first = slots[: Quorum.of(self.job).size] if self.job.is_gang and idle else []
            if first and await quota.still_too_small(
                self._client, self.job, blocked.waiting, first
            ):
                raise blocked.with_traceback(None)
            slots.sort(key=lambda slot: slot != blocked.slot)
        await self._pod_writer.create(slots, lambda slot: self._manifest(slot, status, groups))

    async def _create_spares(
        self, names: tuple[str, ...], status: Status, groups: gang.Groups
    ) -> None:
        """Create spares. A refusal is noted apart, since it must not hold up the job's own pods."""
        if not names:
            return
        slot = self._spare_slot
        try:
            await self._pod_writer.create_spares(
                names, slot, lambda name: self._manifest(slot, status, groups, name)
            )
            self.cache.spare_obstacle = None
        except Blocked as blocked:
            self.cache.block_spares(blocked, self.clock())
            self._wake_times.append(self.now)

    async def _release(self, status: Status) -> None:
        """Delete the side objects of a job that has finished."""
        # A job that was never valid has no objects, and its plugins may be unable to list them.
        if status.provisioned_generation or self.cache.is_valid:
            with suppress(InvalidJob):
                await side_objects.release(self._client, self.job, self._manifests.objects)
        self.cache.released = True
        self._wake_times.append(self.now)

    def _order_metadata(self, pod: Pod, order: Order, status: Status) -> Object:
        if order.step == SPARE:
            draft = self._draft(self._spare_slot, status, order.attempt, spare=pod.name)
        elif order.step == RUN:
            draft = self._draft(Slot(pod.task, pod.index), status, order.attempt)
        else:
            draft = None
        return supervision.order_metadata(order, draft)

    def _manifest(self, slot: Slot, status: Status, groups: gang.Groups, spare: str = "") -> Object:
        pod = self._draft(slot, status, status.attempt, spare)
        self.kind.edit(self.job, status, pod)
        groups.join(pod)
        return self._manifests.manifest(pod)

    def _draft(self, slot: Slot, status: Status, attempt: int, spare: str = "") -> PodDraft:
        avoided = [*dict.fromkeys((*status.avoided_nodes, *self._avoided_by_all))]
        return self._manifests.draft(
            *slot, attempt, avoided, status.in_place, inputs=status.inputs, spare=spare
        )

    @property
    def _spare_slot(self) -> Slot:
        """What a spare's `setup` sees as its rank: the one after the last, which no pod holds."""
        return Slot(self.job.spare_task, self.job.spec_tasks[self.job.spare_task].replicas)
