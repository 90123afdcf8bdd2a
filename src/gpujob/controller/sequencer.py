"""Tells each job what `after` and `concurrency` need to know of others, and wakes it on a change.

It reads the cache of jobs alone. `lifecycle.sequencing` makes the decisions.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from gpujob.api.facts import sweeps
from gpujob.api.names import SWEEP_LABEL
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.lifecycle import Observed, sequencing
from gpujob.runtime import Informer, Key
from gpujob.runtime.records import key_of

K = TypeVar("K", bound=Hashable)
_Place = tuple[datetime | None, int, str]
_LONGEST_CYCLE_SHOWN = 16
_LARGEST_SWEEP = 100_000  # Anyone may edit the annotation that gives the size.


class Sequencer:
    def __init__(self, jobs: Informer[Any], wake: Callable[[Key], None]) -> None:
        self._jobs = jobs.store
        self._wake = wake
        self._followers: dict[Key, dict[Key, None]] = defaultdict(dict)
        """By the job or sweep that they wait for."""
        self._sweeps: dict[Key, dict[Key, GpuJob]] = defaultdict(dict)
        # These three are by namespace and group.
        self._line: dict[Key, dict[Key, GpuJob]] = defaultdict(dict)
        self._holders: dict[Key, dict[Key, None]] = defaultdict(dict)
        self._promised: dict[Key, dict[Key, None]] = defaultdict(dict)
        """Turns that the cache does not show: on their way to it, or a deleted job's."""
        self._promises: dict[Key, Key] = {}
        jobs.observe(self._changed)

    def observe(self, job: GpuJob, observed: Observed) -> Observed:
        """Add what other jobs mean for this one. With no `await`, no turn is promised twice."""
        key, group = key_of(job), _group(job)
        is_next = sequencing.is_in_line(job) and self._is_next(job)
        self._promise(key, group if is_next or key in self._holders.get(group or key, ()) else None)
        if not (group or job.spec.after):
            return observed
        found = (self._jobs.get(Key(job.namespace, after.job)) for after in job.spec.after)
        predecessors = {other.name: other for other in found if other}
        members = {after.job: self._sweep(after.job, job) for after in job.spec.after}
        return replace(
            observed,
            predecessors=predecessors,
            sweeps={name: jobs for name, jobs in members.items() if jobs},
            cycle=self._cycle(job),
            is_next=is_next,
        )

    def forget(self, key: Key, pods: Collection[Pod]) -> None:
        """Free the turn of a deleted job, once its pods have ended."""
        if all(pod.has_ended for pod in pods):
            self._promise(key, None)

    def is_awaited(self, job: GpuJob) -> bool:
        """Whether deleting it now would keep its result from another job."""
        stem = _stem(job)
        return key_of(job) in self._followers or (stem in self._sweeps and stem in self._followers)

    def _sweep(self, name: str, follower: GpuJob) -> list[GpuJob | None]:
        """Each job that the sweep has or will have. A job never waits for its own sweep."""
        key = Key(follower.namespace, name)
        members = self._sweeps.get(key, {}).values()
        if not members or key == _sweep_of(follower):
            return []
        # An earlier release recorded no size, so its sweeps end with their last job.
        size = max(sweeps.size(job) or int(job.name.rpartition("-")[2]) + 1 for job in members)
        numbers = range(min(size, _LARGEST_SWEEP))
        return [self._jobs.get(Key(key.namespace, f"{name}-{number}")) for number in numbers]

    def _is_next(self, job: GpuJob) -> bool:
        """Whether the job's group has a free turn for it, after the older jobs in line."""
        group, concurrency = _group(job), job.spec.concurrency
        if not (group and concurrency):
            return False
        taken = self._taken(group) - {key_of(job)}
        if len(taken) >= concurrency.limit:
            return False
        line, place = self._line.get(group, {}), _place(job)
        ahead = sum(_place(other) < place for key, other in line.items() if key not in taken)
        return len(taken) + ahead < concurrency.limit

    def _taken(self, group: Key) -> set[Key]:
        return {*self._holders.get(group, ()), *self._promised.get(group, ())}

    def _promise(self, key: Key, group: Key | None) -> None:
        """Hold a turn of `group` for the job until the cache shows it. None frees the turn."""
        if (before := self._promises.get(key)) == group:
            return
        if before:
            del self._promises[key]
            _discard(self._promised, before, key)
            self._wake_line(before)
        if group:
            self._promises[key], self._promised[group][key] = group, None

    def _wake_line(self, group: Key) -> None:
        line = self._line.get(group, {}).values()
        limits = (job.spec.concurrency.limit for job in line if job.spec.concurrency)
        for job in heapq.nsmallest(max(limits, default=0), line, key=_place):
            self._wake(key_of(job))

    def _cycle(self, job: GpuJob) -> tuple[str, ...]:
        """The shortest chain of `after` that leads from the job back to itself, if any."""
        start = key_of(job)
        ways: dict[Key, tuple[str, ...]] = {}
        todo: list[tuple[GpuJob, tuple[str, ...]]] = [(job, (job.name,))] * self.is_awaited(job)
        for current, way in todo:  # It grows meanwhile.
            for key in self._awaited_jobs(current):
                if key == start:
                    return way
                if key not in ways and (other := self._jobs.get(key)):
                    ways[key] = (*way, key.name)[:_LONGEST_CYCLE_SHOWN]
                    todo.append((other, ways[key]))
        return ()

    def _awaited_jobs(self, job: GpuJob) -> Iterator[Key]:
        for key in _awaited(job):
            yield key
            yield from (key_of(other) for other in self._sweep(key.name, job) if other)

    def _changed(self, old: object, new: object) -> None:
        if isinstance(old, GpuJob):
            self._remove(old)
        if isinstance(new, GpuJob):
            self._add(new)
        if isinstance(job := new or old, GpuJob):
            for follower in self._followers.get(key_of(job), ()):
                self._wake(follower)
        if (before := _part_in_sweep(old)) != (now := _part_in_sweep(new)):
            for sweep in {part[0] for part in (before, now) if part}:
                for follower in self._followers.get(sweep, ()):
                    self._wake(follower)
        if isinstance(old, GpuJob):
            self._wake_after_leaving(old)

    def _add(self, job: GpuJob) -> None:
        key = key_of(job)
        for other in _awaited(job):
            self._followers[other][key] = None
        if sweep := _sweep_of(job):
            self._sweeps[sweep][key] = job
        if group := _group(job):
            if sequencing.is_in_line(job):
                self._line[group][key] = job
            elif job.status and job.status.has_turn:
                self._holders[group][key] = None

    def _remove(self, job: GpuJob) -> None:
        for other in _awaited(job):
            _discard(self._followers, other, key_of(job))
        if sweep := _sweep_of(job):
            _discard(self._sweeps, sweep, key_of(job))
        if group := _group(job):
            _discard(self._line, group, key_of(job))
            _discard(self._holders, group, key_of(job))

    def _wake_after_leaving(self, old: GpuJob) -> None:
        for other in _awaited(old):
            if other not in self._followers:
                for key in (other, *self._sweeps.get(other, ())):
                    self._wake(key)  # Its time to live may have been waiting for this.
        if (group := _group(old)) and (
            sequencing.is_in_line(old) or not sequencing.waits_for_others(old)
        ):
            key = key_of(old)
            if key not in self._line.get(group, ()) and key not in self._holders.get(group, ()):
                self._wake_line(group)


def _group(job: GpuJob) -> Key | None:
    return Key(job.namespace, job.spec.concurrency.group) if job.spec.concurrency else None


def _stem(job: GpuJob) -> Key | None:
    """The sweep that a job's name points to: `lr` for `lr-3`, even if replaced by hand."""
    stem, _, number = job.name.rpartition("-")
    return Key(job.namespace, stem) if number.isdecimal() else None


def _sweep_of(job: GpuJob) -> Key | None:
    label = job.metadata.labels.get(SWEEP_LABEL)
    return stem if label and (stem := _stem(job)) and stem.name == label else None


def _part_in_sweep(job: object) -> tuple[Key, object] | None:
    """All that a sweep's followers read of one of its jobs. No other change need wake them."""
    if not isinstance(job, GpuJob) or not (stem := _stem(job)):
        return None
    status = sequencing.final_status(job)
    return stem, (_sweep_of(job), sweeps.size(job), status and status.phase)


def _awaited(job: GpuJob) -> list[Key]:
    waits = job.spec.after and not (job.status and job.status.phase.is_final)
    return [Key(job.namespace, a.job) for a in sequencing.awaited(job, job.status)] if waits else []


def _place(job: GpuJob) -> _Place:
    """A job's sort key in line: by age, and within one second sweep-9 before sweep-10."""
    return job.metadata.creation_timestamp, len(job.name), job.name


def _discard(index: dict[K, Any], bucket: K, key: Key) -> None:
    if bucket in index:
        index[bucket].pop(key, None)
        if not index[bucket]:
            del index[bucket]
