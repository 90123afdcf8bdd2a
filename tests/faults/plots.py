"""Jobs whose outcome is known in advance, whatever the timing."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.faults import supervised
from tests.support.specs import BASIC, on, task

# What the kubelet does with a pod, besides exiting with a code.
HANG = "run until deleted"
EVICT = "be evicted by the node"
DELETE = "be deleted once the job is Running"
NODE = {"nodeName": "scripted"}  # Bound, so that a pod lingers until the kubelet confirms its end.


@dataclass
class Plot:
    spec: dict
    fate: Callable | None  # Of (task, index, attempt, how many pods of that name came before).
    phase: str | None = "Succeeded"  # None if the job deletes itself.
    counts: tuple = (0, 0, 0)  # Attempt (None if timing decides), retries, disruptions.
    runs: dict = field(default_factory=dict)  # For a (task, index) that runs often in one attempt.
    edits: dict = field(default_factory=dict)  # The user's edit on seeing a (phase, attempt).
    script: str = ""  # In place of `fate`, what the pods' real supervisors run.
    dies_in_restart: tuple | None = None  # The index whose container is killed, and the attempt.


def _workers(rng, **spec):
    size = rng.randint(2, 4)
    return {"tasks": [task("w", size, pod=NODE)], **spec}, rng.randrange(size)


def clean(rng):
    spec, _ = _workers(rng, plugins=rng.choice([{}, {"svc": []}]))
    return Plot(spec, lambda *_: 0)


def _troubled(victim, trouble, attempts):
    def fate(_task, index, attempt, _earlier):
        if attempt >= attempts:
            return 0
        return trouble if index == victim else HANG

    return fate


def flaky(rng):
    failures, retries = rng.randint(1, 3), rng.randint(0, 2)
    spec, victim = _workers(rng, maxRetry=retries, plugins={"svc": []})
    spent = min(failures, retries)
    phase = "Succeeded" if failures <= retries else "Failed"
    return Plot(spec, _troubled(victim, 1, failures), phase, (spent, spent, 0))


def disrupted(rng):
    times = rng.randint(1, 3)
    spec, victim = _workers(rng, policies=[on("PodFailed", "TerminateJob")])
    return Plot(
        spec, _troubled(victim, rng.choice([EVICT, DELETE]), times), counts=(times, 0, times)
    )


def one_pod_restarts(rng):
    times = rng.randint(1, 2)
    spec, victim = _workers(rng, scheduling=BASIC, policies=[on("PodFailed", "RestartPod")])

    def fate(_task, index, _attempt, earlier):
        return int(index == victim and earlier < times)

    return Plot(spec, fate, counts=(0, times, 0), runs={("w", victim): times + 1})


def terminated(rng):
    spec, victim = _workers(rng, maxRetry=3, policies=[on(42, "TerminateJob")])
    return Plot(spec, _troubled(victim, 42, 1), "Terminated")


def pipeline(rng):
    finish = [on("TaskCompleted", "CompleteJob")]
    tasks = [
        task("prepare", 2, pod=NODE),
        task("server", pod=NODE),
        task(
            "train",
            pod=NODE,
            policies=finish,
            dependsOn={"name": ["prepare"], "condition": "Succeeded"},
        ),
    ]
    return Plot(
        {"tasks": tasks, "plugins": {"svc": []}}, lambda name, *_: HANG if name == "server" else 0
    )


def commanded(rng):
    spec, _ = _workers(rng)
    edits = {
        ("Running", 0): {"request": {"id": "1", "action": "RestartJob"}},
        ("Running", 1): {"suspend": True},
        ("Aborted", 1): {"suspend": False},
    }
    return Plot(spec, _troubled(None, None, 2), counts=(2, 0, 0), edits=edits)


def in_place(rng):
    """Real supervisors. In half of these jobs, another container dies while a restart gathers."""
    times = rng.randint(1, 3)
    trouble = rng.choice(["exit 7", "exit 7", supervised.BE_KILLED_WHOLE, supervised.BE_EVICTED])
    spec, victim = _workers(rng, maxRetry=3, recovery={"mode": "InPlace"})
    spec["tasks"][0]["template"]["spec"]["containers"][0]["command"] = ["python"]
    size = spec["tasks"][0]["replicas"]
    who = rng.choice([victim, victim, "$INDEX"]) if trouble == "exit 7" else victim
    # As ranks do, they all meet before any gets into trouble.
    script = f"""
        until [ $(grep -c "^$GPUJOB_ATTEMPT " "$STARTS") -ge {size} ]; do
            kill -0 $PPID || exit; sleep 0.1
        done
        [ $GPUJOB_ATTEMPT -lt {times} ] || exit 0
        [ $INDEX = {who} ] || {supervised.HANG}
        sleep {rng.uniform(0, 0.5):.2f}; {trouble}
    """
    bystander = rng.choice([index for index in range(size) if index != victim])
    return Plot(
        spec,
        None,
        counts=(times, 0, times) if trouble == supervised.BE_EVICTED else (times, times, 0),
        script=script,
        dies_in_restart=rng.choice([None, (bystander, rng.randint(1, times))]),
    )


def moving(rng):
    """Real supervisors. A lost rank goes to a spare, or the job shrinks and has to grow back."""
    is_elastic = rng.random() < 0.5
    times = 1 if is_elastic else rng.randint(1, 2)
    recovery = {"mode": "InPlace"} | ({"minReplicas": 1} if is_elastic else {"spares": 1})
    spec, victim = _workers(rng, recovery=recovery)
    spec["tasks"][0]["template"]["spec"]["containers"][0]["command"] = ["python"]
    size = spec["tasks"][0]["replicas"]
    is_ready = "true" if is_elastic else '[ -e "$STARTS.spare" ]'
    script = f"""
        [ ${{SIZE:-{size}}} = {size} ] || {supervised.HANG}
        touch "$STARTS.evictions"; evictions=$(grep -cv "^$GPUJOB_ATTEMPT$" "$STARTS.evictions")
        until [ $(grep -c "^$GPUJOB_ATTEMPT " "$STARTS") -ge {size} ]; do
            kill -0 $PPID || exit; sleep 0.1
        done
        [ $evictions -lt {times} ] || exit 0
        [ $INDEX = {victim} ] || {supervised.HANG}
        until {is_ready}; do kill -0 $PPID || exit; sleep 0.1; done
        sleep {rng.uniform(0.5, 1.5):.2f}; echo $GPUJOB_ATTEMPT >> "$STARTS.evictions"
        {supervised.BE_EVICTED}
    """
    return Plot(spec, None, counts=(None, 0, times), script=script)


def self_deleting(rng):
    spec, _ = _workers(rng, ttlSecondsAfterFinished=0)
    return Plot(spec, lambda *_: 0, phase=None)


PLOTS = [
    clean,
    flaky,
    flaky,
    disrupted,
    one_pod_restarts,
    terminated,
    pipeline,
    commanded,
    in_place,
    in_place,
    moving,
    self_deleting,
]
