"""Plays the kubelet and the user, as each job's plot says, and watches for broken rules."""

import asyncio
import random
from collections import Counter, defaultdict

import msgspec

from gpujob.api.pods.reader import read_pod
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import parse_indexes
from gpujob.inpod.supervisor.protocol import HOLD
from gpujob.kube import PODS
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, Watcher
from tests.faults.plots import DELETE, EVICT, HANG
from tests.faults.supervised import SupervisingKubelet, insist
from tests.support.stage import GPUJOBS, container_status, exited

RUNNING = {"phase": "Running", "containerStatuses": [container_status("main", {"running": {}})]}


def ended(code, **status):
    containers = [container_status("main", exited(code))]
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": containers, **status}


class Cast:
    def __init__(self, client, namespace, seed, folder):
        self.client, self.namespace = client, namespace
        self.plots = {}
        self.statuses = {}
        self.gone = set()
        self.breaches = []
        self.pod_count = 0
        self.killed_in_mid_restart = 0
        self.took_a_spare, self.shrank = set(), set()  # The jobs that were seen to.
        self.kubelet = SupervisingKubelet(client, namespace, folder)  # For pods with supervisors.
        self.kubelet.on_order = self._kill_in_mid_restart
        self._rng = random.Random(seed)
        self._live = defaultdict(dict)  # Job name to UID to pod, for each pod that exists.
        self._runs = Counter()
        self._done = set()  # What has been done once, and must not be done again.
        self._work = set()

    def add(self, name, plot):
        self.plots[name] = plot
        self.kubelet.scripts[name] = plot.script

    def wrong_starts(self):
        """In place, too, a rank starts once in an attempt, and never in one that is over."""
        for name in self.plots:
            starts = self.kubelet.starts(name)
            attempts = [attempt for attempt, _ in starts]
            if len(set(starts)) < len(starts) or attempts != sorted(attempts):
                yield f"{name}: its ranks started as {starts}"

    def is_over(self, name):
        status = self.statuses.get(name)
        return name in self.gone or (status is not None and status.phase.is_final)

    async def play(self):
        try:
            await asyncio.gather(self._follow_pods(), self._follow_jobs())
        finally:
            for work in self._work:
                work.cancel()
            await self.kubelet.close()

    async def _follow_pods(self):
        async for event in Watcher(self.client, PODS, read_pod, namespace=self.namespace):
            match event:
                case Listed(pod) | Changed(pod) | Deleted(pod) if pod.order:
                    self.pod_count += pod.uid not in self._done
                    self._done.add(pod.uid)
                    self.kubelet.see(event)
                case Listed(pod) | Changed(pod):
                    known = self._live[pod.owner.name].get(pod.uid)
                    if known is None or known.attempt != pod.attempt:
                        self._admit(pod)
                    self._live[pod.owner.name][pod.uid] = pod
                    if pod.deleted:
                        self._once(("kill", pod.uid), self._kill, pod)
                    elif pod.told_to_stop:
                        self._once(("stop", pod.uid), self._stop, pod)
                case Deleted(pod):
                    self._live[pod.owner.name].pop(pod.uid, None)

    async def _follow_jobs(self):
        decode = msgspec.json.Decoder(GpuJob).decode
        async for event in Watcher(self.client, GPUJOBS, decode, namespace=self.namespace):
            match event:
                case Listed(job) | Changed(job) if job.status and job.name in self.plots:
                    self.gone.discard(job.name)
                    self._react(job.name, job.status)
                case ListComplete():
                    # A job may have come and gone while the API server was restarting.
                    ran = {name for name, *_ in self._runs}
                    self.gone |= {n for n in ran - self.statuses.keys() if not self.plots[n].phase}
                case Deleted(job):
                    self.gone.add(job.name)

    def _admit(self, pod):
        name, plot = pod.owner.name, self.plots[pod.owner.name]
        self.pod_count += 1
        if any(o.attempt != pod.attempt for o in self._live[name].values()):
            self.breaches.append(f"{pod.name}: attempt {pod.attempt} overlaps another")
        slot = (name, pod.task, pod.index, pod.attempt)
        earlier = self._runs[slot]
        self._runs[slot] += 1
        if earlier >= plot.runs.get((pod.task, pod.index), 1):
            self.breaches.append(f"{pod.name}: ran again in attempt {pod.attempt}")
        fate = plot.fate(pod.task, pod.index, pod.attempt, earlier)
        self._once(("run", pod.uid, pod.attempt), self._run, pod, fate)

    def _kill_in_mid_restart(self, pod, container):
        """Once, as a pod that stays gets its order: at once, or when it has ended its old ranks."""
        name, order = pod.owner.name, pod.order
        if (pod.index, order.attempt) != self.plots[name].dies_in_restart or not order.since:
            return False
        if order.attempt not in (attempt for attempt, _ in self.kubelet.starts(name)):
            self._once((name, "dies"), self._hold_and_kill, container, order.attempt)
        return container.process.poll() is None and (name, "dies") in self._done

    async def _hold_and_kill(self, container, attempt):
        self.killed_in_mid_restart += 1
        if self._rng.random() < 0.5:
            container.order(attempt, HOLD)
            await asyncio.sleep(self._rng.uniform(0, 0.5))
        container.process.kill()

    def _react(self, name, status):
        before = self.statuses.get(name)
        if before and before.phase.is_final and before.phase != status.phase:
            self.breaches.append(f"{name}: was {before.phase}, and is now {status.phase}")
        self.statuses[name] = status
        if status.assignment and status.assignment.size:
            self.shrank.add(name)
        elif status.assignment and name not in self.shrank:
            self.took_a_spare.add(name)
        moment = (status.phase, status.attempt)
        if edit := self.plots[name].edits.get(moment):
            self._once((name, moment), self._edit, name, edit)
        # Tidy finished pods away as soon as allowed, which tempts a controller to rerun them.
        stored = {task.name: parse_indexes(task.succeeded_indexes) for task in status.tasks}
        for pod in self._live[name].values():
            if pod.attempt == status.attempt and pod.index in stored[pod.task]:
                self._once(("tidy", pod.uid), self._delete, pod)

    def _once(self, key, function, *arguments):
        if key not in self._done:
            self._done.add(key)
            work = asyncio.create_task(function(*arguments))
            self._work.add(work)
            work.add_done_callback(self._work.discard)

    async def _run(self, pod, fate):
        await self._set_status(pod, RUNNING)
        await asyncio.sleep(self._rng.uniform(0, 0.5))
        if fate == DELETE:
            while not self._is_running(pod.owner.name, pod.attempt):
                await asyncio.sleep(0.05)
            await self._delete(pod)
        elif fate == EVICT:
            await self._set_status(pod, ended(137, reason="Evicted"))
        elif fate != HANG and self._done.isdisjoint([("kill", pod.uid), ("stop", pod.uid)]):
            await self._set_status(pod, ended(fate))

    def _is_running(self, name, attempt):
        status = self.statuses.get(name)
        return status and (status.phase, status.attempt) == ("Running", attempt)

    async def _kill(self, pod):
        """Some processes exit 0 on SIGTERM, and that must not pass for success."""
        await asyncio.sleep(self._rng.uniform(0, 0.5))
        await self._set_status(pod, ended(self._rng.choice([0, 143])))
        await self._delete(pod, grace_seconds=0)

    async def _stop(self, pod):
        await asyncio.sleep(self._rng.uniform(0, 0.5))
        code = self._rng.choice([0, 143])
        await self._set_status(pod, ended(code, phase="Failed", reason="DeadlineExceeded"))

    async def _set_status(self, pod, status):
        body = {"metadata": {"uid": pod.uid}, "status": status}
        options = {"namespace": self.namespace, "subresource": "status"}
        await insist(lambda: self.client.patch(PODS, pod.name, body, **options))

    async def _delete(self, pod, **options):
        options |= {"namespace": self.namespace, "uid": pod.uid}
        await insist(lambda: self.client.delete(PODS, pod.name, **options))

    async def _edit(self, name, spec):
        await insist(
            lambda: self.client.patch(GPUJOBS, name, {"spec": spec}, namespace=self.namespace)
        )
