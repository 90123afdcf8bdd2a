"""A job and its pods as plain values, for playing histories through `decide`."""

from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.types.resource import GpuJob, OwnerReference
from gpujob.lifecycle import Observed, Timings, decide, suspect_nodes
from tests.support.specs import job_document

OWNER = OwnerReference("gpucloud.dev/v1", "GpuJob", "job", "job-uid", True)
START = datetime(2030, 1, 1, tzinfo=UTC)


class World:
    """Pods are named without the job's prefix: `worker-0`. Each change is followed by `settle`."""

    def __init__(self, spec, *, fixed_membership=False, operator_gpus=(), servers=(), settle=True):
        self.spec = spec
        self.fixed_membership = fixed_membership
        self.operator_gpus, self.servers = operator_gpus, servers
        document = job_document(spec, namespace="ns", uid=OWNER.uid, generation=1)
        self.stored = msgspec.convert(document, GpuJob)
        self.now = START
        self.pods = {}
        self.surroundings = {}  # Further fields of Observed.
        self.lost_nodes = set()
        self.job_deleted = False
        self.created = []
        self.statuses = []
        self.events = []
        self._serial = count()
        self.automatic = settle
        self.settle()

    @property
    def job(self):
        return Job(self.stored, self.fixed_membership, self.operator_gpus)

    @property
    def status(self):
        return self.stored.status

    @property
    def phase(self):
        return self.status.phase

    @property
    def counts(self):
        """Attempt, retries and disruptions."""
        return self.status.attempt, self.status.retry_count, self.status.disruption_count

    @property
    def names(self):
        """Of the pods that are not being deleted."""
        return sorted(name for name, pod in self.pods.items() if not pod.deleted)

    @property
    def left_running(self):
        """The pods that hold GPUs, or may come to, and that nothing is ending."""
        pods = ((name, self.pods[name]) for name in self.names)
        return [name for name, pod in pods if not (pod.has_ended or pod.told_to_stop)]

    def uids(self):
        return {name: pod.uid for name, pod in self.pods.items()}

    # The controller

    def decide(self, stored=None, pods=None):
        pods = list((self.pods if pods is None else pods).values())
        lost = (
            suspect_nodes(pods, self.now, Timings(), (stored or self.stored).status)
            & self.lost_nodes
        )
        observed = Observed(pods=pods, lost_nodes=lost, **self.surroundings)
        job = Job(stored or self.stored, self.fixed_membership, self.operator_gpus, self.servers)
        return decide(job, observed, self.now)

    def store(self, plan):
        assert plan.status != self.status, "the same status was written twice"
        self.stored = replace(self.stored, status=plan.status)
        self.statuses.append(plan.status)
        self.events += plan.events

    def steps(self, plan, stored=None):
        """The plan's writes other than the status, each as a function."""
        stored = stored or self.stored
        job, status = Job(stored, self.fixed_membership), plan.status or stored.status
        return [
            *(lambda pod=pod: self._delete(pod) for pod in plan.delete),
            *(lambda pod=pod: self._delete(pod, force=True) for pod in plan.force_delete),
            *(lambda pod=pod: self._stop(pod) for pod in plan.stop),
            *(lambda slot=slot: self._create(job, status, slot) for slot in plan.create),
        ]

    def settle(self):
        """Decide and act until there is nothing to do at this instant."""
        for _ in range(50 if self.automatic else 0):
            self.plan = plan = self.decide()
            steps = self.steps(plan)
            self.job_deleted |= plan.delete_job
            if plan.status and not (steps and plan.store_within):
                self.store(plan)
            elif not steps:
                return self
            for step in steps:
                step()
        assert not self.automatic, "the job never comes to rest"
        return self

    def _create(self, job, status, slot):
        name = job.pod_name(*slot)
        if (key := name.removeprefix("job-")) in self.pods:
            return
        self.pods[key] = Pod(
            namespace="ns",
            name=name,
            uid=f"pod-{next(self._serial)}",
            owner=OWNER,
            task=slot.task,
            index=slot.rank,
            attempt=status.attempt,
            revision=job.pod_revision,
            created=self.now,
        )
        self.created.append(self.pods[key])

    def _key(self, pod):
        key = pod.name.removeprefix("job-")
        return key if key in self.pods and self.pods[key].uid == pod.uid else None

    def _delete(self, pod, force=False):
        if not (key := self._key(pod)):
            return
        pod = self.pods[key]
        if force or pod.has_ended or not pod.node:
            del self.pods[key]
        elif not pod.deleted:
            self.pods[key] = replace(pod, deleted=self.now, grace_seconds=30)

    def _stop(self, pod):
        if key := self._key(pod):
            self.pods[key] = replace(self.pods[key], told_to_stop=True)

    # The cluster

    def change(self, *names, **fields):
        for name in names:
            self.pods[name] = replace(self.pods[name], **fields)
        return self.settle()

    def start(self, *names, ready=True):
        """Start these pods, or all that are pending."""
        for name in names or [n for n in self.names if self.pods[n].phase == "Pending"]:
            started = {"phase": "Running", "node": f"node-{name}", "started": self.now}
            self.pods[name] = replace(self.pods[name], ready=ready, unplaced=None, **started)
        return self.settle()

    def succeed(self, *names):
        return self.change(*names, phase="Succeeded", ready=False, ended=self.now)

    def fail(self, *names, code=1, message="", phase="Failed"):
        failure = PodReason("Error", message, self.now, (code,))
        return self.change(*names, phase=phase, ready=False, ended=self.now, failure=failure)

    def evict(self, name, reason="Evicted"):
        cause = PodReason(reason, "", self.now)
        return self.change(name, disruption=cause, deleted=self.now, grace_seconds=30)

    def vanish(self, *names):
        for name in names:
            del self.pods[name]
        return self.settle()

    def reap(self):
        """Let every terminating pod go, and every pod that was told to stop end."""
        for name, pod in self.pods.items():
            if pod.told_to_stop and not pod.has_ended:
                failure = pod.failure or PodReason("Error", "", self.now, (143,))
                ended = {"phase": "Failed", "is_busy": False, "ready": False, "ended": self.now}
                self.pods[name] = replace(pod, failure=failure, **ended)
        return self.vanish(*(name for name, pod in self.pods.items() if pod.deleted))

    def wait(self, seconds):
        """Let time pass. The job is looked at only when its last plan asked to be."""
        end = self.now + timedelta(seconds=seconds)
        while self.automatic and self.plan.wake_at and self.plan.wake_at <= end:
            assert self.plan.wake_at > self.now
            self.now = self.plan.wake_at
            self.settle()
        self.now = end
        return self

    def observe(self, **surroundings):
        self.surroundings |= surroundings
        return self.settle()

    def at_once(self, *changes):
        """Make these changes while the controller is down."""
        self.automatic = False
        for change in changes:
            change()
        self.automatic = True
        return self.settle()

    # The user

    def edit(self, **fields):
        self.spec = self.spec | fields
        metadata = replace(self.stored.metadata, generation=self.stored.metadata.generation + 1)
        spec = msgspec.convert(job_document(self.spec), GpuJob).spec
        self.stored = replace(self.stored, metadata=metadata, spec=spec)
        return self.settle()

    def scale(self, name, replicas):
        if "tasks" not in self.spec:
            return self.edit(replicas=replicas)
        tasks = [t | {"replicas": replicas} if t["name"] == name else t for t in self.spec["tasks"]]
        return self.edit(tasks=tasks)

    def request(self, action):
        return self.edit(request={"id": f"request-{next(self._serial)}", "action": action})
