"""The next status, while a decision drafts it, and the few moves that change it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from gpujob.api.facts.gpu_time import as_ended, gpu_seconds
from gpujob.api.facts.hold import held_gpu_seconds
from gpujob.api.facts.phases import ONCE_PODS_STOP, attempt_start, seconds_run
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause, CauseReason, loses_work
from gpujob.api.reasons.messages import describe_cause
from gpujob.api.reasons.stored_cause import cause_of
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.spares import Assignment
from gpujob.api.types.status import Attempt, Failure, Phase, RestartBackoff, Status
from gpujob.api.units import seconds
from gpujob.lifecycle.plan import Announcement, Observed
from gpujob.lifecycle.task_state import TaskState
from gpujob.lifecycle.timers import Timers
from gpujob.lifecycle.timings import Timings

_MOST_FAILURES = 10
_MOST_ATTEMPTS = 10
_MOST_AVOIDED_NODES = 16
_MOST_UNSPLIT = 4


class StatusDraft:
    """The status that one call of `decide` builds, and the only thing there that changes."""

    def __init__(self, job: Job, observed: Observed, now: datetime, timings: Timings) -> None:
        self.job = job
        self.observed = observed
        self.now = now
        self.timings = timings
        self.status = job.stored.status or Status(
            Phase.PENDING, 0, 0, 0, 0, 0, revision=job.revision
        )
        if self.phase is Phase.RESTARTING or self.phase in ONCE_PODS_STOP:
            self.update(cause=cause_of(self.status))  # Its message has yet to change.
        stored_tasks = {task.name: task for task in self.status.tasks}
        self.task_states = {
            name: TaskState(t, stored_tasks.get(name)) for name, t in job.tasks.items()
        }
        self.timers = Timers(self.status.timers, now)
        self.events: list[Announcement] = []
        self.wake_times: list[datetime] = []
        self.delayed_action: Waiting | None = None  # What a running timer will do.
        self._backed_off = False

        self.pods = [pod for pod in observed.pods if pod.owner and pod.owner.uid == job.uid]
        self.earlier_pods: list[Pod] = []  # Of earlier attempts.
        self.kept: list[Pod] = []  # Likewise, but they are to restart in place.
        self.held: list[Pod] = []  # Those that a held job keeps.
        self.spares: list[Pod] = []
        self.dismissed: list[Pod] = []  # Spares that must go.
        self._sort_pods()

    def _sort_pods(self) -> None:
        """Put each pod in its list. A rank that the status gives it counts before its labels."""
        if places := {name: place for place, name in self.job.moved_ranks.items()}:
            self.pods = [
                replace(pod, task=place[0], index=place[1], spare=False)
                if pod.attempt < self.status.attempt and (place := places.get(pod.name))
                else pod
                for pod in self.pods
            ]
        self.earlier_pods, self.spares = [], []
        for pod in self.pods:
            task_state = self.task_states.get(pod.task)
            if pod.spare:
                self.spares.append(pod)
            elif task_state and pod.attempt == self.status.attempt and pod.index >= 0:
                task_state.pods[pod.index] = pod
            else:
                self.earlier_pods.append(pod)

    @property
    def phase(self) -> Phase:
        return self.status.phase

    @property
    def second(self) -> datetime:
        """Now, as precise as Kubernetes' own timestamps."""
        return self.now.replace(microsecond=0)

    @property
    def is_gathering(self) -> bool:
        """Whether the attempt restarts pods in place, and its ranks have yet to begin."""
        return bool(self.status.in_place and self.status.in_place.gathering)

    @property
    def deadline(self) -> datetime | None:
        """When `activeDeadlineSeconds` runs out."""
        limit, start = self.job.spec.active_deadline_seconds, self.status.start_time
        return None if limit is None or start is None else start + seconds(limit)

    def open_pods(self) -> list[Pod]:
        """The pods of this attempt that have no result yet, in all tasks."""
        return [pod for state in self.task_states.values() for pod in state.open_pods()]

    def is_in(self, attempt: int) -> bool:
        """Whether that attempt is still going on."""
        return self.phase.is_active and self.status.attempt == attempt

    def update(self, **fields: object) -> None:
        self.status = replace(self.status, **fields)

    def has_come(self, time: datetime) -> bool:
        """Whether it is that late. If not, the job is looked at again then."""
        if time > self.now:
            self.wake_times.append(time)
        return time <= self.now

    def announce(self, kind: Literal["Normal", "Warning"], reason: str, cause: Cause) -> None:
        self.events.append(Announcement(kind, reason, describe_cause(cause)))

    def has_succeeded(self, task_state: TaskState, pod: Pod) -> bool:
        """Whether the template's own containers have all succeeded.

        One that a webhook added, such as a proxy, may never exit.
        """
        if pod.disruption:
            return False  # Even exit code 0 only means that it obeyed SIGTERM.
        if not pod.finished or not task_state.containers.issubset(pod.finished):
            return pod.phase == "Succeeded"
        # A kubelet reports the last container's end some time before the pod's.
        patience = self.timings.injected_containers
        return pod.has_ended or self.has_come((pod.ended or pod.created) + patience)

    def record(self, failure: Failure) -> None:
        self.update(failures=(*self.status.failures, failure)[-_MOST_FAILURES:])

    def avoid(self, node: str) -> None:
        if node and node not in self.status.avoided_nodes:
            self.update(avoided_nodes=(*self.status.avoided_nodes, node)[-_MOST_AVOIDED_NODES:])

    def exclude_if_pinned(self, node: str) -> bool:
        """Rule a faulty node out if the job's queue would choose it again, and say whether so."""
        if not (node and any(p.node == node and p.queued and p.queued.pinned for p in self.pods)):
            return False
        nodes = dict.fromkeys((*self.status.excluded_nodes, node))
        self.update(excluded_nodes=tuple(nodes)[-_MOST_AVOIDED_NODES:])
        return True

    def back_off(self, *, quick: bool) -> None:
        """Make the coming restart wait if it follows others closely. Once for each decision."""
        if not self._backed_off:
            self._backed_off = True
            before = self.status.backoff.failures if self.status.backoff and quick else 0
            wait = self.timings.backoff(before + 1)
            self.update(backoff=RestartBackoff(before + 1, self.now + wait if wait else None))

    def close(self, task_state: TaskState, index: int, fate: set[int]) -> None:
        """Give an open index its result. `fate` is the task's `succeeded` or `failed`."""
        self._count_gpu_time(task_state, [index])
        fate.add(index)

    def replace_pods(self, task_state: TaskState, indexes: Iterable[int]) -> None:
        """Have these pods deleted and made again, within the same attempt."""
        doomed = set(indexes)
        self._count_gpu_time(task_state, filter(task_state.is_open, doomed))
        task_state.forget(doomed)
        task_state.replacing |= doomed

    def resize(self, task_state: TaskState) -> None:
        surplus = set(range(task_state.spec.replicas, task_state.replicas))
        self._count_gpu_time(task_state, surplus & task_state.open)
        task_state.replicas = task_state.spec.replicas
        task_state.forget(surplus)

    def assign(self, assignment: Assignment | None) -> None:
        """Set the size of an attempt that has no pod yet, and which pods hold its ranks."""
        self.update(assignment=assignment)
        self.job = self.job.with_assignment(assignment)
        for name, task_state in self.task_states.items():
            task_state.spec = self.job.tasks[name]
            self.resize(task_state)
        self._sort_pods()

    def start_attempt(self, cause: Cause, *, keep_successes: bool = False) -> None:
        """End this attempt and number the next. All pods so far become `earlier_pods`."""
        self._count_run_time()
        self.count_held_time()
        self._remember_attempt(cause.reason)
        self._close_all()
        self._end_gpu_time(cause.reason)
        for task_state in self.task_states.values():
            task_state.forget(
                task_state.failed | (set() if keep_successes else task_state.succeeded)
            )
            self.earlier_pods += task_state.pods.values()
            task_state.pods = {}
        self.timers.clear()
        self.enter(Phase.RESTARTING, cause)
        self.update(attempt=self.status.attempt + 1, running_time=None, hold=None)
        self.record_program()

    def restart_at_once(self, cause: Cause) -> None:
        """Start an attempt that the user has asked for, and so need not wait after failures."""
        self.start_attempt(cause)
        self.update(backoff=None)
        self.announce("Normal", "Restarting", cause)

    def record_program(self) -> None:
        self.update(snapshot=self.job.snapshot, program=self.job.program)

    def hold_pods(self, pods: list[Pod]) -> None:
        """Put these pods in `held`, where nothing takes them for unwanted."""
        self.held, uids = pods, {pod.uid for pod in pods}
        self.earlier_pods = [pod for pod in self.earlier_pods if pod.uid not in uids]
        for state in self.task_states.values():
            state.pods = {index: pod for index, pod in state.pods.items() if pod.uid not in uids}

    def count_held_time(self) -> None:
        """Add a hold's GPU time so far to `gpuSeconds`. The next attempt's is counted from now."""
        if self.phase is Phase.HELD and self.job.gpus:
            held = held_gpu_seconds(self.status, self.now)
            time = self.status.gpu_seconds or GpuSeconds(0, 0)
            time = replace(time, total=time.total + held, held=time.held + held)
            self.update(gpu_seconds=replace(time, counted_until=self.now))

    def stop(self, phase: Phase, cause: Cause) -> None:
        """Enter a phase in which the job wants no pods, for now or for good."""
        self._count_run_time()
        self.count_held_time()
        if self.phase.is_active:
            self._close_all()
            self.timers.clear()
            is_success = phase in (Phase.COMPLETING, Phase.SUCCEEDED)  # Whatever a policy met.
            self._end_gpu_time(CauseReason.PODS_SUCCEEDED if is_success else cause.reason)
        self.update(backoff=None)
        self.enter(phase, cause)

    def enter(self, phase: Phase, cause: Cause | None) -> None:
        if cause and cause.attempt is None:
            cause = replace(cause, attempt=self.status.attempt)
        self.update(phase=phase, cause=cause, reason=cause.status_reason if cause else "")
        if phase.is_final:
            self.update(completion_time=self.second)

    def _count_run_time(self) -> None:
        """Add the attempt that ends now, if it has run, to `seconds_run`."""
        if self.phase.is_active and (start := self.status.running_time):
            ran = max(0, int((self.second - start).total_seconds()))
            self.update(seconds_run=seconds_run(self.status) + ran)

    def _remember_attempt(self, reason: str) -> None:
        status = self.status
        end = self.second
        if not status.phase.is_active:  # It ended earlier, and for another reason.
            aborted = [c for c in status.conditions if (c.type, c.status) == ("Suspended", "True")]
            end = (
                status.completion_time
                or (aborted[0].last_transition_time if aborted else end)
                or end
            )
            reason = status.reason
            if status.phase in (Phase.COMPLETING, Phase.SUCCEEDED) and loses_work(reason):
                reason = CauseReason.PODS_SUCCEEDED  # A policy has called a fault success.
        start = attempt_start(self.job.stored, status, end)
        held = status.hold.since if status.hold else None
        ended = Attempt(
            status.attempt, start, end, reason, status.running_time, held, status.snapshot
        )
        self.update(attempts=(*status.attempts, ended)[-_MOST_ATTEMPTS:])

    def _close_all(self) -> None:
        for task_state in self.task_states.values():
            still_open = task_state.open
            self._count_gpu_time(task_state, still_open)
            for pod in task_state.open_pods():
                if self.has_succeeded(task_state, pod):
                    task_state.succeeded.add(pod.index)
                elif pod.failure or (pod.disruption and pod.has_ended):
                    task_state.failed.add(pod.index)
            task_state.forget(task_state.open | task_state.replacing)

    def _count_gpu_time(self, task_state: TaskState, indexes: Iterable[int]) -> None:
        if not self.job.gpus_per_pod[task := task_state.name]:
            return
        pods = map(task_state.pods.get, indexes)
        if held := round(sum(gpu_seconds(self.job, self.status, task, p, self.now) for p in pods)):
            time = self.status.gpu_seconds or GpuSeconds(0, 0)
            time = replace(time, total=time.total + held, undecided=time.undecided + held)
            self.update(gpu_seconds=time)

    def _end_gpu_time(self, reason: str) -> None:
        """Put the ended attempt's GPU time aside, for the controller to split by its log."""
        if (time := self.status.gpu_seconds) and time.undecided:
            ended = as_ended(self.job, self.status, time.undecided, self.now, reason)
            unsplit = (*time.unsplit, ended)[-_MOST_UNSPLIT:]
            time = replace(time, undecided=0, counted_until=self.now, unsplit=unsplit)
            self.update(gpu_seconds=time)
