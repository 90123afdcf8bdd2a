"""Jobs, pods and nodes in memory, for the reasoning that needs no cluster."""

import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from gpujob.api.job import Job
from gpujob.api.names import GPU
from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.reasons.messages import describe_waiting
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.resource import GpuJob, OwnerReference
from gpujob.capacity.nodes import Node, PlacedPod
from gpujob.capacity.scheduler_message import parse_scheduler_message
from gpujob.cli import main
from gpujob.sdk.insight.reports.usage import accounts_of, summed
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.explanation import reason_about

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
GIB = 1024**3

# As kube-scheduler 1.34 words them.
BUSY = (
    "0/2 nodes are available: 2 Insufficient nvidia.com/gpu. no new claims to deallocate, "
    "preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod."
)
TOO_LARGE = BUSY.replace(
    "No preemption victims found for incoming pod", "Preemption is not helpful for scheduling"
)


def ago(**length):
    return NOW - timedelta(**length)


def job(spec, phase="Pending", *, name="train", metadata=None, **status):
    """With a phase of None, it has no status."""
    counts = {"attempt": 0, "retryCount": 0, "disruptionCount": 0, "gpus": 0}
    known = {"phase": phase, "observedGeneration": 1, "startTime": ago(minutes=10), **counts}
    identity = {"name": name, "namespace": "default", "uid": f"uid-{name}", "generation": 1}
    document = {
        "metadata": {**identity, "creationTimestamp": ago(minutes=10), **(metadata or {})},
        "spec": spec,
        "status": known | status if phase else None,
    }
    return msgspec.convert(document, GpuJob)


def waiting_for(reason, **fields):
    """The status's fields, as the controller stores them."""
    waiting = reason if isinstance(reason, Waiting) else Waiting(reason, **fields)
    return {"waiting": msgspec.to_builtins(waiting), "message": describe_waiting(waiting)}


def unschedulable(says):
    return waiting_for("Unschedulable", pod="train", scheduler=parse_scheduler_message(says))


def counts(replicas, name="worker", **fields):
    """A task's status, with every pod created."""
    nothing = {"pending": 0, "running": 0, "succeeded": 0, "failed": 0}
    created = {"createdIndexes": f"0-{replicas - 1}"}
    return {"name": name, "replicas": replicas, **nothing, **created, **fields}


def failure(**fields):
    where = {"pod": "train-worker-5", "node": "node-1", "exitCode": 1}
    return {"attempt": 0, "reason": "Error", "time": ago(minutes=1), **where, **fields}


def pod(index=0, task="worker", *, of="train", **fields):
    return Pod(
        namespace="default",
        name=f"{of}-{task}-{index}",
        uid=f"uid-{of}-{task}-{index}",
        owner=OwnerReference("gpucloud.dev/v1", "GpuJob", of, f"uid-{of}", controller=True),
        task=task,
        index=index,
        **{"attempt": 0, "created": ago(minutes=10), **fields},
    )


def running(index=0, task="worker", **fields):
    started = {"phase": "Running", "ready": True, "node": "node-0", "started": ago(minutes=5)}
    return pod(index, task, **started | fields)


def unplaced(index=0, task="worker", says=BUSY):
    return pod(index, task, unplaced=PodReason("Unschedulable", says))


def node(name, gpus=8, *, cpu=64, memory=512 * GIB, **fields):
    amounts = {GPU: gpus, "cpu": cpu, "memory": memory, "pods": 110}
    return Node(name=name, allocatable={k: Decimal(v) for k, v in amounts.items()}, **fields)


def nodes(count, gpus=8, **fields):
    return [node(f"node-{number}", gpus, **fields) for number in range(count)]


def placed(holder, on, gpus, namespace="default", **requests):
    amounts = {GPU: gpus, "pods": 1, **requests}
    return PlacedPod(
        namespace=namespace,
        name=f"{holder}-{on}",
        node=on,
        requests={name: Decimal(value) for name, value in amounts.items() if value},
        holder=holder,
        owner_uid=f"uid-{holder}",
        since=ago(hours=2),
    )


def explained(stored, **known):
    """Also fails if a suggested command is not one that gpujob takes."""
    answer = reason_about(Evidence(Job(stored), NOW, **{"sees_all_pods": True, **known}))
    for command in (command for finding in answer.findings for command in commands_of(finding)):
        program, *args = shlex.split(command)
        if program == "gpujob":
            root = main.make_context(program, list(args))
            name, *rest = args[2:] if args[0] == "-n" else args
            main.get_command(root, name).make_context(name, rest, parent=root)
    return answer


def why(stored, **known):
    return explained(stored, **known).findings


def facts_of(finding):
    """By label, with the lines of one label joined."""
    found = {}
    for fact in finding.facts:
        found[fact.label] = "; ".join(filter(None, [found.get(fact.label), fact.text]))
    return found


def commands_of(finding):
    return [step.command for step in finding.steps if step.command]


def usage_of(jobs, pods, by, now):
    return summed(accounts_of(jobs, pods, now), by)
