"""Turns what `doctor` has read into checks, each with a verdict and advice."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from gpujob.api.facts.node_faults import AvoidedNode
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import GPU
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.crd import crd
from gpujob.capacity.nodes import Node
from gpujob.gang import BACKENDS, Kind
from gpujob.gang.admission.kueue import ADMISSION, names
from gpujob.gang.admission.kueue.groups import is_partly_finished
from gpujob.gang.conditions import PARTLY_PLACED
from gpujob.sdk.insight.findings import Result, Step
from gpujob.sdk.insight.formatting import count, duration, some
from gpujob.sdk.insight.why.queues import TURN_ON_THE_GATE

Health = Literal["ok", "warning", "failed"]

_INSTALL_CRD = "gpujob crd | kubectl apply -f -"
_START_ONE = Step(
    "Install one, or run `gpujob controller` on any machine.", "gpujob install --help"
)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_DEFAULT_LEASE_SECONDS = 15
_MOST_AVOIDED_SHOWN = 5
_CLOCK_SKEW = timedelta(seconds=30)


class Check(Result, frozen=True):
    name: str
    health: Health
    summary: str
    step: Step | None = None
    settings: Object | None = None
    """What jobs here need, as keys and values for `[tool.gpujob]`."""


def passing(purpose: str, settings: Object) -> Step:
    """Advice to pass the flags of `run` that these settings stand for."""
    words = []
    for flag, value in settings.items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        for each in value if isinstance(value, list) else [value]:
            words += [f"--{flag}", str(each)]
    return Step(f"{purpose}, pass {shlex.join(words)}")


def check_crd(*, served: bool, definition: Object | None) -> Check:
    if not served:
        return Check("CRD", "failed", "GpuJob is not installed.", Step("Install it.", _INSTALL_CRD))
    if definition is None:
        return Check("CRD", "ok", "GpuJob is served. You may not read its schema.")
    if missing := sorted(_fields(crd()) - _fields(definition), key=lambda path: (len(path), path)):
        summary = f"It is older than this command, and would drop {some(missing)}."
        return Check("CRD", "warning", summary, Step("Upgrade it.", _INSTALL_CRD))
    return Check("CRD", "ok", "GpuJob is installed, with every field that this command knows.")


def _fields(definition: Object) -> set[str]:
    """The path of every field in a CRD's schema."""

    def walk(schema: Object, path: str) -> Iterator[str]:
        for name, child in schema.get("items", schema).get("properties", {}).items():
            yield path + name
            yield from walk(child, f"{path}{name}.")

    versions = definition["spec"]["versions"]
    return {path for version in versions for path in walk(version["schema"]["openAPIV3Schema"], "")}


def check_controller(
    *,
    unanswered: Sequence[str],
    jobs: Sequence[GpuJob],
    deployments: Sequence[Object],
    leases: Sequence[Object],
    now: datetime,
) -> Check:
    """Check that a controller runs. `unanswered` names jobs that one should have answered."""
    leader = next(filter(None, (_leader(lease, now) for lease in leases)), None)
    home = deployments[0]["metadata"] if deployments else None
    look = _START_ONE
    if home:
        command = f"kubectl -n {home['namespace']} describe deployment {home['name']}"
        look = Step("See why, and whether it serves this namespace.", command)
    if unanswered:
        summary = f"No controller has answered {some(unanswered)}."
        return Check("Controller", "failed", f"{summary} {leader}." if leader else summary, look)
    if leader:
        return Check("Controller", "ok", f"{leader}.")
    if home:
        ready = sum(d.get("status", {}).get("readyReplicas", 0) for d in deployments)
        where = f"{home['namespace']}/{home['name']}"
        if not ready:
            return Check("Controller", "failed", f"The Deployment {where} has no ready pod.", look)
        return Check("Controller", "ok", f"The Deployment {where} has {count(ready, 'ready pod')}.")
    if last := max((t for job in jobs for t in _writes(job)), default=None):
        summary = f"One has answered every job, and acted {duration(now - last)} ago."
        return Check("Controller", "ok", summary)
    summary = "No sign of one. One that is run by hand shows only when there is a job."
    return Check("Controller", "warning", summary, _START_ONE)


def _leader(lease: Object, now: datetime) -> str | None:
    """A sentence on who holds the lease, or None if nobody has renewed it in time."""
    spec = lease.get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return None
    age = now - datetime.fromisoformat(spec["renewTime"])
    term = timedelta(seconds=spec.get("leaseDurationSeconds", _DEFAULT_LEASE_SECONDS))
    if age > term + _CLOCK_SKEW:
        return None
    return f"{spec['holderIdentity']} leads, and renewed its lease {duration(age)} ago"


def _writes(job: GpuJob) -> Iterator[datetime]:
    """The times in a job's status, at each of which a controller was running."""
    if status := job.status:
        times = (status.start_time, status.running_time, status.completion_time)
        yield from filter(None, (*times, *(c.last_transition_time for c in status.conditions)))


def check_permissions(namespace: str, denied: Mapping[str, str], *, essential: bool) -> Check:
    """Report missing permissions. `denied` maps each to what its lack costs the user."""
    if not denied:
        return Check("Permissions", "ok", f"You may do all that gpujob needs in {namespace}.")
    summary = " ".join(f"You may not {action}, so {cost}." for action, cost in denied.items())
    if not essential:
        return Check("Permissions", "warning", summary)
    binding = f"kubectl -n {namespace} create rolebinding NAME --clusterrole edit --user NAME"
    return Check("Permissions", "failed", summary, Step("Ask an administrator for it.", binding))


def check_gangs(served: Collection[Kind], jobs: Sequence[GpuJob]) -> Check:
    """Report which gang scheduler is in use.

    The cluster shows which are installed, and only jobs show which the controller has chosen.
    """
    offered = [b.title for b in BACKENDS.values() if b.usable_kinds(served)]
    newest = sorted(jobs, key=lambda job: job.metadata.creation_timestamp or _LONG_AGO)[::-1]
    conditions = [(job, c) for job in newest if job.status for c in job.status.conditions]
    placed = next((c for _, c in conditions if c.type == "AtomicPlacement"), None)
    dropped = [
        job.name
        for job, condition in conditions
        if (condition.type, condition.status) == ("SchedulingHonored", "False")
        and job.status
        and job.status.phase.is_active
    ]
    if placed and placed.status == "True":
        health: Health = "ok"
        summary = f"{placed.message}."
    elif placed and placed.reason == PARTLY_PLACED:
        health, summary = "warning", f"{placed.message}."
    elif offered and not placed:
        health, summary = "ok", f"The cluster offers {some(offered)}."
    else:
        health = "warning"
        opening = f"The newest gang did not use {some(offered)}" if offered else "No gang scheduler"
        summary = f"{opening}, so a gang that is partly placed gives its pods back and tries again."
    if dropped:
        summary += f" Some scheduling fields of {some(dropped)} have no effect."
        return Check(
            "Gangs", "warning", summary, Step("See which.", f"gpujob describe {dropped[0]}")
        )
    return Check("Gangs", health, summary)


def check_avoided(nodes: Sequence[AvoidedNode], now: datetime) -> Iterator[Check]:
    """Name the nodes that all jobs avoid, if there are any."""
    if not nodes:
        return
    sentences = [
        f"{node.name} is avoided for another {duration(node.until - now)}, since it made "
        f"{some(node.jobs)} fail ({', '.join(node.reasons)})."
        for node in nodes[:_MOST_AVOIDED_SHOWN]
    ]
    if others := [node.name for node in nodes[_MOST_AVOIDED_SHOWN:]]:
        sentences.append(f"Also avoided: {some(others)}.")
    step = Step("See what is wrong with it.", f"kubectl describe node {nodes[0].name}")
    yield Check("Nodes", "warning", " ".join(sentences), step)


def check_gpus(
    nodes: Sequence[Node] | None, jobs: Sequence[GpuJob] = (), *, sees_devices: bool = True
) -> Check:
    """Count the nodes' GPUs, with the resources that jobs show were declared to be GPUs."""
    if nodes is None:
        return Check("GPUs", "warning", "Unknown, because you may not list nodes.")
    added = {name for job in jobs for name in Job(job).added_gpus}
    with_gpus = [(node, gpus) for node in nodes if (gpus := node.gpus(added))]
    working = [gpus for node, gpus in with_gpus if not node.trouble]
    if not with_gpus and not sees_devices:
        summary = f"Unknown: no node lists {GPU}, and you may not list ResourceSlices."
        return Check("GPUs", "warning", summary)
    if not with_gpus:
        step = Step("Jobs that ask for GPUs will wait. Check that the vendor's device plugin runs.")
        return Check("GPUs", "warning", f"No node offers {GPU}, or GPUs of another kind.", step)
    sizes = sorted(Counter(working).items(), reverse=True)
    census = some([f"{count(nodes, 'node')} of {size}" for size, nodes in sizes])
    total = count(sum(working), "GPU")
    summary = f"{total}: {census}." if working else "None is usable."
    if down := [f"{node.name} is {node.trouble}" for node, _ in with_gpus if node.trouble]:
        return Check("GPUs", "warning", f"{summary} {some(down)}.", Step("", "kubectl get nodes"))
    return Check("GPUs", "ok", summary)


def check_kueue(served: Collection[Kind], jobs: Sequence[GpuJob]) -> list[Check]:
    """Name the feature gate that gangs need, where Kueue is installed. Users cannot read it."""
    if not any(kind in served for kind in names.WORKLOADS):
        return []
    summary = (
        f"Without its feature gate {names.SUCCEEDED_PODS_GATE}, Kueue evicts a gang some time "
        "after the first of its pods succeeds."
    )
    at_risk = [j.name for j in map(Job, jobs) if ADMISSION.applies(j) and is_partly_finished(j)]
    if not at_risk:
        return [Check("Kueue", "ok", f"It is installed. {summary}")]
    summary += f" Pods of {some(at_risk)} have."
    return [Check("Kueue", "warning", summary, TURN_ON_THE_GATE)]
