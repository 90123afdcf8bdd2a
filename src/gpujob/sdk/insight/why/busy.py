"""Explains the wait of a job that would fit, were it not for other pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from gpujob.api.job import Job
from gpujob.api.pods.requests import Amounts
from gpujob.api.types.status import Phase
from gpujob.capacity import Busy, Never, Node, fit
from gpujob.capacity.nodes import PlacedPod, in_use
from gpujob.capacity.room import Room
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, is_counted, plural, quantity, some
from gpujob.sdk.insight.reports.timeline import phase_began
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.too_large import needs

_OTHER_PODS_HIDDEN = "You may not list other namespaces' pods, so less may be free than shown."
_OTHER_JOBS_UNREAD = "The cluster has many jobs, so more may be ahead of it than are named."
_TAKE_A_QUEUE = (
    "It is being overtaken, and may wait for as long as smaller jobs keep coming: the scheduler "
    "starts whatever fits. For an order, submit them all to a queue (--queue) or in one "
    "concurrency group, or give this one a higher --priority-class."
)


def busy(evidence: Evidence, cluster: Sequence[Node]) -> Iterator[Finding]:
    """Explain a wait for resources that other pods hold: what is free, and who has the rest."""
    used = in_use(t for t in evidence.placed_pods if t.owner_uid != evidence.job.uid)
    # An elastic job needs only its fewest pods. Once those fit, it is the others that wait.
    is_elastic = evidence.job.min_replicas < evidence.job.spec.total_replicas
    lacks_fewest = is_elastic and isinstance(fit(evidence.gang, cluster, used), Busy | Never)
    wanted = evidence.gang if lacks_fewest else evidence.wanted
    # The scheduler sees the pods that this user may not.
    hidden = () if evidence.sees_all_pods else evidence.scheduler.insufficient
    resource = next(filter(wanted.asks, hidden), None)
    # `Never` counts as `Busy` here. Pods beyond the gang can take turns, so even those that never
    # fit all at once only wait.
    if isinstance(verdict := fit(wanted, cluster, used), Busy | Never):
        resource = verdict.resource
    if not resource:
        return
    room, asks = Room(cluster, used), wanted.asks(resource)
    nodes = {node.name: node for node in room.pool(wanted.shapes[task] for task in asks)}
    spare = {name: room.free(node, resource) for name, node in nodes.items()}
    total = sum((node.offers(resource) for node in nodes.values()), Decimal())
    supply = sum(spare.values(), Decimal())
    line = f"{quantity(resource, supply)} of {quantity(resource, total)}"
    own = (t for t in evidence.placed_pods if t.owner_uid == evidence.job.uid)
    if has := sum(placed.requests.get(resource, Decimal()) for placed in own):
        line += f", counting {quantity(resource, has)} that it holds"
    summary = too_few(resource)
    if not evidence.sees_all_pods:
        line = f"at most {line}"
    elif supply >= wanted.least(asks):
        summary = "What is free is too scattered for its pods."
        sizes = sorted(Counter(filter(None, spare.values())).items(), reverse=True)
        line += ": " + some([f"{quantity(resource, n)} on {count(k, 'node')}" for n, k in sizes])
    on_its_nodes = [placed for placed in evidence.placed_pods if placed.node in nodes]
    overtaken = _overtakers(evidence, on_its_nodes, resource)
    yield Finding(
        Topic.BUSY,
        summary,
        (
            *needs(evidence, wanted, resource),
            *facts("Free", line),
            *holders(evidence, on_its_nodes, resource),
            *facts("Passed by", overtaken),
            *_waiting_longer(evidence),
            *facts(
                "Note",
                "" if evidence.sees_all_pods else _OTHER_PODS_HIDDEN,
                "" if evidence.sees_all_jobs else _OTHER_JOBS_UNREAD,
            ),
        ),
        (
            Step(_TAKE_A_QUEUE) if overtaken else wait_step(evidence),
            *(() if is_elastic else _shrink(evidence, sum(room.most(wanted).values()))),
        ),
    )


def holders(
    evidence: Evidence, placed_pods: Iterable[PlacedPod], resource: str
) -> tuple[Fact, ...]:
    """Who else has the resource, the largest first."""
    held: Amounts = {}
    starts: dict[str, datetime] = {}
    for placed in placed_pods:
        if resource in placed.requests and placed.owner_uid != evidence.job.uid:
            name = placed.holder_seen_from(evidence.job.namespace)
            held[name] = held.get(name, Decimal()) + placed.requests[resource]
            starts[name] = min(starts.get(name, evidence.now), placed.since or evidence.now)
    lines = (
        f"{name}: {amount(resource, held[name])} for {evidence.since(starts[name])}"
        for name in sorted(held, key=lambda name: (-held[name], name))
    )
    return facts("Held by", *lines)


def _overtakers(evidence: Evidence, placed_pods: Iterable[PlacedPod], resource: str) -> str:
    """The jobs that took the resource while this one waited, though they came later."""
    began = phase_began(evidence.job.stored, evidence.now) or evidence.now
    names = {
        placed.holder_seen_from(evidence.job.namespace)
        for placed in placed_pods
        if resource in placed.requests
        and placed.owner_uid in evidence.younger_jobs
        and (placed.since or evidence.now) >= began
    }
    is_waiting = evidence.status.phase is Phase.PENDING
    return f"{some(sorted(names))}, submitted later" if names and is_waiting else ""


def too_few(resource: str) -> str:
    if resource == "pods":
        return "The nodes are running as many pods as they may."
    return f"Not enough {plural(resource)} {'are' if is_counted(resource) else 'is'} free."


def wait_step(evidence: Evidence) -> Step:
    command = evidence.command(f"gpujob wait {evidence.job.name} --for Running")
    return Step("Wait: it starts by itself.", command)


def _shrink(evidence: Evidence, room: int) -> Iterator[Step]:
    """Suggest a smaller size, if there is room for one now."""
    is_short = evidence.sees_all_pods and room < evidence.wanted.quorum.size
    if is_short and (command := evidence.scale_command(room)):
        yield Step(f"Or run it with {count(room, 'pod')}, for which there is room now.", command)


def _waiting_longer(evidence: Evidence) -> tuple[Fact, ...]:
    def submitted(job: Job) -> datetime:
        return job.stored.metadata.creation_timestamp or evidence.now

    def line(job: Job) -> str:
        where = "" if job.namespace == evidence.job.namespace else f" in {job.namespace}"
        age = evidence.since(submitted(job))
        return f"{job.name}{where}: waits for {count(job.gpus, 'GPU')}, submitted {age} ago"

    ours = submitted(evidence.job)
    older = (job for job in evidence.waiting_jobs if job.gpus and submitted(job) < ours)
    return facts("Older", *map(line, sorted(older, key=submitted)), most=3)
