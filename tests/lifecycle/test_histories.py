"""Seeded random histories, played through the state machine by an unreliable controller."""

import random
from dataclasses import dataclass

import msgspec
import pytest
from msgspec.structs import replace

from gpujob.api.pods.record import PodReason
from gpujob.api.units import parse_indexes
from tests.lifecycle.world import World
from tests.support.specs import BASIC, on, short, task

RESTARTS = ["RestartJob", "RestartTask", "RestartPartition", "RestartPod"]
ACTIONS = [*RESTARTS, *RESTARTS, "Ignore", "AbortJob", "TerminateJob", "CompleteJob", "ResumeJob"]
REQUESTS = ["RestartJob", "RestartJob", "AbortJob", "ResumeJob", "ResumeJob", "TerminateJob"]


def random_spec(rng):
    def policies(*causes):
        return [
            on(cause, rng.choice(ACTIONS), timeout=rng.choice([None, None, "20s"]))
            for cause in rng.sample(causes, rng.randint(0, len(causes)))
        ]

    spec = {
        "policies": policies("PodFailed", "PodEvicted", 42),
        "maxRetry": rng.choice([None, 0, 2, 50, 50]),
        "maxDisruptions": rng.choice([None, None, None, 2]),
        "scheduling": rng.choice([None, BASIC]),
        "activeDeadlineSeconds": rng.choice([None, None, None, 200]),
        "minAvailable": rng.choice([None, None, 1]),
        "minSuccess": rng.choice([None, None, None, 1]),
    }
    if rng.random() < 0.4:
        return short(rng.randint(1, 3), gpus=1, **spec)
    depends_on = {"name": ["a"], "condition": rng.choice(["Ready", "Succeeded"])}
    completion = on("TaskCompleted", rng.choice(["CompleteJob", "AbortJob", "Ignore"]))
    tasks = [
        task("a", rng.randint(1, 3), gpus=1, policies=[*policies("PodFailed"), completion]),
        task("b", 2, partitionPolicy={"totalPartitions": 2, "partitionSize": 1}),
        task("c", rng.randint(0, 2), dependsOn=rng.choice([None, depends_on])),
    ]
    return spec | {"tasks": tasks}


@dataclass
class Harm:
    """What the history has done to the job, which bounds what it may be charged."""

    failures: int = 0
    disruptions: int = 0


def random_event(rng, world, harm):
    alive = [name for name in world.names if not world.pods[name].has_ended]
    running = [name for name in alive if world.pods[name].phase == "Running"]
    draw = rng.random()
    if draw < 0.25:
        world.start()
    elif draw < 0.38:
        world.reap()
    elif draw < 0.48:
        world.wait(rng.choice([1, 15, 100]))
    elif draw < 0.60 and running:
        world.succeed(rng.choice(running))
    elif draw < 0.70 and running:
        harm.failures += 1
        world.fail(rng.choice(running), code=rng.choice([1, 42]))
    elif draw < 0.82 and world.names:
        harm.disruptions += 1
        name = rng.choice(world.names)
        world.evict(name) if name in running else world.vanish(name)
    elif draw >= 0.82:
        random_edit(rng, world)


def random_edit(rng, world):
    draw = rng.random()
    if draw < 0.35:
        world.scale("a", rng.randint(1, 4))
    elif draw < 0.6:
        world.edit(suspend=not world.spec.get("suspend") and rng.random() < 0.6)
    elif draw < 0.9:
        world.request(rng.choice(REQUESTS))
    elif "image" in world.spec:
        world.edit(image=f"image:{rng.randint(0, 2)}")


class FlakyController:
    """Reads caches that lag, though never behind its own writes, and dies at any step."""

    def __init__(self, world, rng):
        self.world, self.rng = world, rng
        self.jobs, self.pods = [], []
        self.note()

    def note(self):
        self.jobs.append(self.world.stored)
        self.pods.append(dict(self.world.pods))

    def one_pass(self):
        world, rng = self.world, self.rng
        del self.jobs[: rng.randrange(len(self.jobs))]
        del self.pods[: rng.randrange(len(self.pods))]
        stored = self.jobs[0]
        plan = world.decide(stored, self.pods[0])
        steps = world.steps(plan, stored)
        if plan.status and (not plan.store_within or rng.random() < 0.5):
            if stored is not world.stored or rng.random() < 0.15:
                return  # A conflict, or a lost write.
            check_transition(stored, plan.status)
            world.store(plan)
            self.jobs = [world.stored]
        if rng.random() < 0.2:
            steps = rng.sample(steps, rng.randint(0, len(steps)))  # Killed part of the way.
        if not (plan.status or stored.status).phase.keeps_pods:
            lost = [p for p in plan.delete if p.phase == "Running" and not p.told_to_stop]
            lost = [pod for pod in lost if not pod.spare]
            assert not lost or is_overdue(plan.status or stored.status, world), "a log was lost"
        for step in steps:
            created = len(world.created)
            step()
            if len(world.created) > created:
                check_creation(world, world.created[-1])
            self.pods = [dict(world.pods)]


def is_overdue(status, world):
    return any(timer.cause == "Stopping" and timer.deadline <= world.now for timer in status.timers)


def check_transition(stored, new):
    old = stored.status
    if old is None:
        return
    assert new.attempt >= old.attempt
    if new.revision == old.revision:
        assert new.phase == old.phase or not old.phase.is_final, "a finished job came back"
        assert new.retry_count >= old.retry_count
        assert new.disruption_count >= old.disruption_count
    if old.gpu_seconds and new.attempt > old.attempt:
        assert new.gpu_seconds.total >= new.gpu_seconds.lost >= old.gpu_seconds.lost


def check_creation(world, pod):
    others = [other for other in world.pods.values() if other.attempt != pod.attempt]
    others = [other for other in others if not other.spare]
    if world.status and world.status.assignment:  # A pod that has lost its rank need only stop.
        others = [other for other in others if not (other.has_ended or other.fenced)]
    assert all(other.phase == "Succeeded" for other in others), "attempts overlap"
    if world.status is None:
        assert pod.attempt == 0
        return
    assert pod.attempt == world.status.attempt, "a pod was made for an attempt that is not stored"
    assert world.phase.is_active
    (stored,) = (t for t in world.status.tasks if t.name == pod.task)
    assert pod.index not in parse_indexes(stored.created_indexes), "a pod ran twice"


def check_at_rest(world, harm):
    status, plan = world.status, world.plan
    assert not any([plan.status, plan.create, plan.delete, plan.stop, plan.events])
    assert status.retry_count <= min(harm.failures, world.job.max_retry)
    assert status.disruption_count <= harm.disruptions, "its own deletion was an incident"
    assert status.observed_generation == world.stored.metadata.generation
    assert status.message or status.phase == "Running", "a wait has no reason"
    assert len(msgspec.json.encode(status)) < 8192
    if not status.phase.keeps_pods:
        assert not world.left_running, "GPUs are held"
    if status.phase in ("Aborted", "Terminated"):
        assert all(pod.has_ended for pod in world.pods.values()), "it did not wait for its pods"
    if request := world.spec.get("request"):
        assert status.last_request_id == request["id"]


def finish(world):
    """With no more trouble, every job ends."""
    world.edit(suspend=False)
    for _ in range(12):
        if world.phase.is_final:
            return
        if world.phase == "Aborted":
            # A policy may abort a gang each time it runs. It has settled, and only a user ends it.
            world.request("CompleteJob" if world.status.reason == "TaskCompleted" else "ResumeJob")
        world.reap()
        if world.phase == "Restarting":
            world.wait((world.status.backoff.until - world.now).total_seconds())
        world.start()
        world.succeed(*(name for name in world.names if world.pods[name].phase == "Running"))
        world.start().wait(21)
    raise AssertionError(f"the job never ends: {world.phase}, {world.status.message}")


@pytest.mark.parametrize("first_seed", range(0, 2000, 250))
def test_the_rules_hold_under_stale_reads_lost_writes_and_crashes(first_seed, seeds):
    for seed in (first_seed + n for n in seeds(250)):
        rng, harm = random.Random(seed), Harm()
        world = World(random_spec(rng), fixed_membership=rng.random() < 0.3, settle=False)
        controller = FlakyController(world, rng)
        try:
            for _ in range(16):
                random_event(rng, world, harm)
                controller.note()
                for _ in range(rng.randint(0, 2)):
                    controller.one_pass()
            check_at_rest(world.at_once(), harm)
            finish(world)
            check_at_rest(world, harm)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise


def outcome(world):
    """All that a user can see, but for identities and the messages of passing phases."""
    pods = {
        name: (pod.attempt, pod.phase, pod.deleted, pod.told_to_stop)
        for name, pod in world.pods.items()
    }
    return replace(world.status, message=""), pods


def test_killing_the_controller_at_any_step_changes_no_outcome(seeds):
    for seed in seeds(200):
        spec = random_spec(random.Random(seed))
        steady, shaken = World(spec), World(spec)
        steady_events, shaken_events, faults = (random.Random(seed) for _ in range(3))
        for _ in range(12):
            steady.automatic = shaken.automatic = False
            random_event(steady_events, steady, Harm())
            random_event(shaken_events, shaken, Harm())
            controller = FlakyController(shaken, faults)
            for _ in range(3):
                controller.one_pass()
            assert outcome(shaken.at_once()) == outcome(steady.at_once()), f"seed {seed}"


def test_lingering_incidents_settle_too(seeds):
    """Pods that never start or keep crashing, which the histories above leave out."""
    for seed in seeds(200):
        rng = random.Random(seed)
        causes = ["PodPending", "TaskFailed", "Unknown"]
        policies = [on(cause, rng.choice(ACTIONS), timeout="20s") for cause in causes]
        world = World({"tasks": [task("a", 2), task("b")], "policies": policies})
        for _ in range(8):
            if alive := [name for name in world.names if not world.pods[name].has_ended]:
                name = rng.choice(alive)
                if world.pods[name].phase == "Running":
                    world.change(name, restarts=3)
                elif rng.random() < 0.5:
                    world.change(name, unplaced=PodReason("Unschedulable"))
                else:
                    world.start(name)
            world.wait(rng.choice([5, 30])).reap()
        assert world.status.retry_count <= 3, f"seed {seed}"
        finish(world)
