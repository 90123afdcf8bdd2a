"""The state machine's test world, with a model of the supervisors in it."""

from msgspec.structs import replace

from gpujob.api.facts.supervision import first_order, hub
from gpujob.api.job import Job
from gpujob.api.pods.record import PodReason
from gpujob.inpod.supervisor.protocol import EXIT, KEEP, RUN
from gpujob.lifecycle.plan import Supervisors
from gpujob.manifests.supervision import pod_hashes
from tests.lifecycle.world import START, World

IN_PLACE = {"command": ["python", "train.py"], "recovery": {"mode": "InPlace"}}


class SupervisedWorld(World):
    """Supervisors act when `supervise` is called, which every change does unless told not to."""

    def __init__(self, spec, **options):
        self.ranks = {}  # By pod UID, the attempt whose processes run there.
        self.runs = []  # Each pod UID and attempt that has begun.
        self.programs = {}  # By attempt, the code that it runs.
        self.begun = None
        self.frozen = set()  # The names of pods whose supervisors do nothing.
        self.patches = 0
        self.heard = {}  # More fields of `Supervisors`.
        super().__init__(spec, **options)

    def decide(self, stored=None, pods=None):
        job = Job(stored or self.stored)
        heard = {"begun": self.begun, "listening_since": START} | self.heard
        self.surroundings["supervisors"] = Supervisors(pod_hashes(job), **heard)
        return super().decide(stored, pods)

    def steps(self, plan, stored=None):
        orders = (lambda given=given: self._order(*given) for given in plan.orders)
        return [*super().steps(plan, stored), *orders]

    def settle(self):
        super().settle()
        while self.automatic and self.supervise():
            super().settle()
        return self

    def _create(self, job, status, slot):
        count = len(self.created)
        super()._create(job, status, slot)
        if count < len(self.created) and (
            order := first_order(job, status.attempt, status.in_place)
        ):
            key = self._key(self.created[-1])
            order = replace(order, pod_hash=pod_hashes(job)[slot.task])
            self.pods[key] = replace(self.pods[key], order=order)

    def _delete(self, pod, force=False):
        if (key := self._key(pod)) and self.pods[key].awaits_order:
            self.pods[key] = _unparked(self.pods[key])  # Its container still runs.
        super()._delete(pod, force)

    def _order(self, pod, order):
        if not (key := self._key(pod)):
            return
        self.patches += 1
        pod = replace(self.pods[key], order=order, told_to_stop=order.step == EXIT)
        if order.step == EXIT:
            pod = replace(pod, awaits_order=False)
        elif order.attempt > pod.attempt and pod.awaits_order and order.step != KEEP:
            pod = _unparked(pod)
        if order.step == RUN and order.attempt > pod.attempt:
            if pod.has_ended:  # Its termination message says in which attempt.
                pod = replace(pod, last_attempt=pod.attempt)
            pod = replace(
                pod, attempt=order.attempt, started=order.since, running_since=order.since
            )
        self.pods[key] = pod

    def start(self, *names, ready=True):
        for name in names or [n for n in self.names if self.pods[n].phase == "Pending"]:
            self.pods[name] = replace(self.pods[name], is_busy=True, running_since=self.now)
        return super().start(*names, ready=ready)

    def succeed(self, *names):
        for name in names:
            self.pods[name] = replace(self.pods[name], is_busy=False)
        return super().succeed(*names)

    def hear(self, **fields):
        self.heard |= fields
        return self.settle()

    def crash(self, name, code=1, message=""):
        """The command fails. Without a supervisor, so does the pod."""
        if not self.pods[name].order:
            return self.fail(name, code=code, message=message)
        self.pods[name] = self.pods[name].with_failed_command(
            PodReason("Error", message, self.now, (code,))
        )
        return self.settle()

    def send(self, digest, **more):
        """As `gpujob restart --code`."""
        request = {"id": f"request-{next(self._serial)}", "action": "RestartJob"}
        return self.edit(code={"digest": digest, "parts": 1}, request=request, **more)

    def training(self):
        """The names of the pods whose command runs."""
        return [name for name in self.names if self._trains(self.pods[name])]

    def _trains(self, pod):
        return pod.phase == "Running" and (not pod.order or self.ranks.get(pod.uid) == pod.attempt)

    def supervise(self, only=None):
        """Whether the controller has anything new to hear."""
        live = {
            name: pod for name, pod in self.pods.items() if pod.phase == "Running" and pod.order
        }
        uids = {pod.uid for pod in live.values()}
        self.ranks = {uid: attempt for uid, attempt in self.ranks.items() if uid in uids}
        awake = [p for n, p in live.items() if n not in self.frozen and n in (only or live)]
        for pod in awake:
            if self.ranks.get(pod.uid, pod.order.attempt) < pod.order.attempt:
                del self.ranks[pod.uid]
        before = self.begun
        here = {(p.task, p.index): p.order for p in awake if p.order.step == RUN and not p.deleted}
        if (lead := here.get(hub(self.job))) and all(
            (task, index) in here and here[task, index].attempt == lead.attempt
            for task, size in lead.gather
            for index in range(size)
        ):
            self.begun = lead.attempt
        for pod in awake:
            run = pod.uid, pod.order.attempt
            may = pod.order.step == RUN and (not pod.order.gather or self.begun == run[1])
            if may and not pod.deleted and run not in self.runs:
                assert set(self.ranks.values()) <= {run[1]}, "two attempts meet"
                programs = self.programs.setdefault(run[1], pod.order.program)
                assert pod.order.program == programs, "the ranks of an attempt differ in code"
                assert run[1] <= (self.status.attempt if self.status else 0), "it was not stored"
                self.ranks[pod.uid] = run[1]
                self.runs.append(run)
        return self.begun != before


def _unparked(pod):
    return replace(pod, phase="Running", is_busy=True, failure=None, ended=None, awaits_order=False)
