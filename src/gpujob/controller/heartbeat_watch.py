"""Finds out which pods of a job that restarts in place are lost, and has them fenced.

A supervisor reports only that a peer is silent. Asked to fence that peer, it checks again, and
never renews its lease from then on. So a pod that counts as lost has stopped its ranks for good.
"""

import asyncio
from collections.abc import Callable, Collection
from time import monotonic

from gpujob.api.facts import supervision
from gpujob.api.facts.setup import has_setup
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.recovery import InPlace
from gpujob.controller.clock import Clock
from gpujob.controller.hub_connection import Address, Connection, Reports
from gpujob.inpod.supervisor import protocol
from gpujob.kube import Client, KubeError
from gpujob.kube.portforward import open_port
from gpujob.manifests.supervision import key_name

# How long the hub gets to answer the controller. It has been silent for `peerTimeout` by then, so
# this only tells who is cut off from whom.
_HUB_ANSWER_SECONDS = 0.5
_FENCE_SECONDS = 2
_RETRY_SECONDS = 1
_MEMBER_TRIAL_SECONDS = 5  # At least, before the controller tries another pod.


class HeartbeatWatch:
    """Keeps a connection to one job's hub, and one to a member that can tell of the hub's loss."""

    def __init__(
        self, client: Client, clock: Clock, reports: Reports, wake: Callable[[], None]
    ) -> None:
        self.hub: Connection | None = None
        self.member: Connection | None = None
        self._client = client
        self._clock = clock
        self._reports = reports
        self._wake = wake
        self._member_since = 0.0
        self._members_tried: set[str] = set()
        self._leased: dict[str, Pod] = {}  # By UID, the running pods known to have reached a hub.
        self._retry: asyncio.TimerHandle | None = None

    def follow(self, job: Job, in_place: InPlace, pods: Collection[Pod], gone: set[str]) -> None:
        """Connect to the pods as they are now, and tell the hub which it is to hear from."""
        running = [pod for pod in pods if pod.is_busy and pod.uid not in self._reports.fenced]
        self._connect(job, supervision.hub_among(job, in_place.hub, running), running)
        if not (self.hub and supervision.has_heartbeats(self.hub.pod)):
            return
        have_all_joined = (self.hub.joined or 0) >= job.replicas and not in_place.gathering
        are_ranks_up, warm = have_all_joined or not has_setup(job), self._reports.warm
        self._leased = {
            pod.uid: pod
            for pod in running
            if pod.uid in self._leased or (pod.uid in warm if pod.spare else are_ranks_up)
        }
        # A new hub cannot miss a pod that it has never heard, unless it is told to expect it.
        moved = {
            uid
            for uid, pod in self._leased.items()
            if pod.order and (pod.order.since or pod.spare) and not pod.deleted
            if in_place.hub and pod.order.hub == in_place.hub
        }
        # A lost pod is forgotten only once that is stored. Until then the hub must stay paused,
        # since that pod may yet be asked to fence the hub.
        ended = {pod.uid for pod in pods if pod.has_ended}
        self.hub.tell(expect=moved - {self.hub.pod.uid}, forget={*gone, *ended, *in_place.lost})

    async def fence_silent_pods(self) -> None:
        """Add the lost pods to the reports' `fenced`, if a supervisor has reported any silence.

        The hub is the lost one if the controller cannot hear it either, or if it misses most pods.
        """
        hub, member, fenced = self.hub, self.member, self._reports.fenced
        if not (hub and (hub.silent or (member and member.silent))):
            return
        uid, node = hub.pod.uid, hub.pod.node
        neighbours = [p.uid for p in self._leased.values() if p.node == node and p.uid != uid]
        is_node_in_doubt = bool(neighbours and member and member.silent and member.pod.node != node)
        has_answered, is_node_up = await asyncio.gather(
            hub.ask(_HUB_ANSWER_SECONDS),
            self._node_answers(hub.pod) if is_node_in_doubt else asyncio.sleep(0, True),
        )
        if member and (not has_answered or 2 * hub.silent > hub.address.pod_count):
            await member.ask(_FENCE_SECONDS, fence=uid)
        if uid not in fenced:
            if hub.silent:
                await hub.ask(_FENCE_SECONDS, fence=uid)
        elif not is_node_up:  # Their leases came from the hub, and ended with its own.
            fenced |= dict.fromkeys(neighbours, fenced[uid])
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake)

    def stop(self) -> list[asyncio.Task[None]]:
        """Hang up, and return the tasks that are ending."""
        tasks = [each.task for each in (self.hub, self.member) if each]
        self.hub = self.member = None
        for task in tasks:
            task.cancel()
        if self._retry:
            self._retry.cancel()
        return tasks

    async def _node_answers(self, pod: Pod) -> bool:
        """Whether the pod's kubelet takes a port-forward, as it does if only the pod is frozen."""
        try:
            async with (
                asyncio.timeout(_HUB_ANSWER_SECONDS),
                open_port(self._client, pod.name, protocol.HUB_PORT, namespace=pod.namespace),
            ):
                return True
        except (KubeError, TimeoutError):
            return False

    def _connect(self, job: Job, hub: Pod | None, running: list[Pod]) -> None:
        self.hub = self._keep_or_open(self.hub, job, hub, protocol.HUB_PORT)
        is_wanted = self.hub and not self.hub.obstacle
        member = self._choose_member(hub, running) if hub and is_wanted else None
        if member and not (self.member and self.member.pod.uid == member.uid):
            self._member_since = monotonic()
        self.member = self._keep_or_open(self.member, job, member, protocol.MEMBER_PORT)

    def _choose_member(self, hub: Pod, running: list[Pod]) -> Pod | None:
        """A pod that would outlive the hub's node. While neither answers, each has its turn."""
        present = self.member.pod.uid if self.member else ""
        if not (self.hub and self.hub.is_failing):
            self._members_tried.clear()
        elif self._is_out_of_touch and monotonic() > self._member_since + _MEMBER_TRIAL_SECONDS:
            self._members_tried.add(present)
        able = [
            p for p in running if p is not hub and supervision.has_heartbeats(p) and not p.deleted
        ]
        if self._members_tried.issuperset(pod.uid for pod in able):
            self._members_tried.clear()

        def unfitness(pod: Pod) -> tuple[object, ...]:
            was_tried = pod.uid in self._members_tried
            return was_tried, pod.spare, pod.node == hub.node, pod.uid != present, pod.index

        return min(able, key=unfitness, default=None)

    @property
    def _is_out_of_touch(self) -> bool:
        return all(each and each.is_failing for each in (self.hub, self.member))

    def _keep_or_open(
        self, connection: Connection | None, job: Job, pod: Pod | None, port: int
    ) -> Connection | None:
        if connection and not (pod and pod.uid == connection.pod.uid):
            connection.task.cancel()
            connection = None
        if pod is None:
            return None
        address = Address(pod, port, main_container_name(job, pod), key_name(job), job.replicas)
        if connection is None:
            return Connection(
                self._client, self._clock, address, self._reports, self._wake, self._note_failure
            )
        connection.address = address
        return connection

    def _note_failure(self) -> None:
        if self._is_out_of_touch:
            self._wake()


def main_container_name(job: Job, pod: Pod) -> str:
    return job.main_container(pod.task)["name"] if pod.task in job.tasks else ""
