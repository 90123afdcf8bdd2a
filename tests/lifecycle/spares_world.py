"""The test world of supervised pods, with spares in it."""

from msgspec.structs import replace

from gpujob.api.facts.supervision import first_order
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.inpod.supervisor.protocol import RUN, SPARE
from gpujob.manifests.supervision import pod_hashes
from tests.lifecycle.in_place_world import SupervisedWorld
from tests.lifecycle.world import OWNER


class SparesWorld(SupervisedWorld):
    def __init__(self, spec, **options):
        super().__init__(spec, fixed_membership=True, **options)

    @property
    def spares(self):
        return [name for name in self.names if self.pods[name].spare]

    def holders(self):
        """The pods that train, in the order of their ranks."""
        tasks, pods = list(self.job.tasks), self.pods
        return sorted(self.training(), key=lambda n: (tasks.index(pods[n].task), pods[n].index))

    def decide(self, stored=None, pods=None):
        # As if every supervisor reached the hub as soon as it ran.
        self.heard["joined"] = sum(p.is_busy or p.awaits_order for p in self.pods.values())
        return super().decide(stored, pods)

    def store(self, plan):
        if self.status and self.status.attempt == plan.status.attempt:
            assert self.status.assignment == plan.status.assignment, "ranks moved in mid-attempt"
        super().store(plan)

    def steps(self, plan, stored=None):
        stored = stored or self.stored
        stored = replace(stored, status=plan.status or stored.status)
        spares = (lambda name=name: self._create_spare(stored, name) for name in plan.create_spares)
        return [*super().steps(plan, stored), *spares]

    def _create_spare(self, stored, name):
        job, status = Job(stored), stored.status
        if (key := name.removeprefix("job-")) in self.pods:
            return
        order = first_order(job, status.attempt, status.in_place)
        self.pods[key] = Pod(
            namespace="ns",
            name=name,
            uid=f"pod-{next(self._serial)}",
            owner=OWNER,
            task=job.spare_task,
            index=-1,
            spare=True,
            attempt=status.attempt,
            created=self.now,
            order=replace(order, step=SPARE, gather=(), pod_hash=pod_hashes(job)[job.spare_task]),
        )

    def _order(self, pod, order):
        super()._order(pod, order)
        if (key := self._key(pod)) and order.step == RUN and order.place:
            task, index = order.place
            rank = {"task": task, "index": index, "spare": False, "is_warm": False}
            self.pods[key] = replace(self.pods[key], **rank)

    def warm(self):
        """Start the pending pods, and let the spares that run finish their imports."""
        self.start()
        return self.change(*(n for n in self.spares if self.pods[n].is_busy), is_warm=True)

    def refuse(self, *names):
        return self.change(*names, unplaced=PodReason("Unschedulable", "0/3 nodes"))

    def fail(self, *names, **how):
        for name in names:
            self.pods[name] = replace(self.pods[name], is_busy=False)
        return super().fail(*names, **how)

    def lose(self, *names):
        """Their node falls silent, and their peers fence them."""
        for name in names:
            self.ranks.pop(self.pods[name].uid, None)
            self.pods[name] = replace(self.pods[name].as_lost(self.now), is_busy=False)
        return self.settle()

    def supervise(self, only=None):
        unfenced = [name for name in only or self.pods if not self.pods[name].fenced]
        has_news = super().supervise(unfenced or ["none"])
        places = [(self.pods[name].task, self.pods[name].index) for name in self.training()]
        assert len(set(places)) == len(places), "two pods hold one rank"
        return has_news
