"""Gathers the evidence about a job, reading only what its state gives cause to read."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from gpujob.api.facts.hooks import has_hook
from gpujob.api.facts.idleness import IDLE_ANSWER
from gpujob.api.facts.phases import has_run
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.stacks import StallAnswer
from gpujob.api.reasons.waiting import WaitReason
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.gang import queues_of
from gpujob.inpod.launch import LOG_IS_KEPT
from gpujob.inpod.supervisor.protocol import PREFIX
from gpujob.kube import EVENTS, PODS, Client, Forbidden, KubeError, NotFound
from gpujob.kube.log_tails import LogTail, read_last_line, read_tail
from gpujob.kube.resources import QUOTAS, VOLUME_CLAIMS
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.progress.collect import find_not_finite
from gpujob.sdk.insight.why import rivals
from gpujob.sdk.insight.why.claims import volume_claims_of
from gpujob.sdk.insight.why.evidence import Evidence, LastLine
from gpujob.sdk.insight.why.hangs import silent_since
from gpujob.sdk.logs.pods import LoggingPod
from gpujob.sdk.remote.attaching import find_breakpoints
from gpujob.sdk.remote.stacks import ask_pods

_MOST_LOGS = 64
_MAX_QUOTE = 200
_LINES_OF_REPORTS = 500  # Enough to reach the user's last line, behind the supervisor's stacks.
_SECONDS_BETWEEN_STACKS = 1
_LINES_AFTER_A_BREAKPOINT = 100  # The other ranks print on, until they need the one that waits.
_ATTACH_ADVICE = "`gpujob attach "
# What these say is in the pod's status already.
_REDUNDANT_EVENTS = ("FailedScheduling", "Scheduled")


ReadCluster = Callable[[str], Awaitable[reads.ClusterUse]]
"""Gives the nodes and their pods, from a list or from a live view. It gets the job's namespace."""


class KnownPods(NamedTuple):
    """A job's pods from a live view, which saves listing them."""

    records: list[Pod]
    logging: list[LoggingPod]


async def gather(
    client: Client,
    stored: GpuJob,
    read_cluster: ReadCluster,
    known: KnownPods | None = None,
    *,
    read_stacks: bool = True,
) -> Evidence:
    listed = known.records if known else await reads.pods(client, stored.namespace, stored.name)
    pods = reads.of_this_attempt(stored, listed)
    evidence = Evidence(Job(stored), datetime.now(UTC), client.namespace, pods)
    if stored.status and stored.status.phase.is_active:
        for step in (
            _add_quota,
            _add_queue,
            partial(_add_cluster, read_cluster=read_cluster),
            _add_claims,
            _add_events,
            _add_last_lines,
            partial(_add_breakpoints, unprompted=read_stacks),
        ):
            evidence = await step(client, evidence)
        evidence = await _add_stacks(client, evidence) if read_stacks else evidence
    if has_run(stored):
        found = await find_not_finite(client, stored, known.logging if known else None)
        evidence = replace(evidence, not_finite=found)
    return replace(evidence, now=datetime.now(UTC))


async def _add_quota(client: Client, evidence: Evidence) -> Evidence:
    waiting = evidence.waiting
    # What a quota says of the job's other objects, only the server's words can tell.
    if waiting.reason != WaitReason.QUOTA_EXCEEDED or not waiting.refused.startswith("Pod/"):
        return evidence
    read = client.get(QUOTAS, waiting.name, namespace=evidence.job.namespace)
    return replace(evidence, quota=await reads.if_allowed(read))


async def _add_queue(client: Client, evidence: Evidence) -> Evidence:
    waiting = evidence.waiting
    if waiting.reason != WaitReason.QUEUED or not (queues := queues_of(waiting.system)):
        return evidence
    for kind in queues.kinds:
        if resource := await reads.if_allowed(client.resource_for(*kind)):
            break
    else:
        return evidence
    try:
        queue = await client.get(resource, waiting.queue, namespace=evidence.job.namespace)
    except (Forbidden, NotFound) as error:
        return replace(evidence, queue_is_missing=isinstance(error, NotFound))
    if parent := queues.parent(queue):
        kind, name = parent
        with suppress(Forbidden, NotFound):  # The queue's own share will have to do.
            queue = await client.get(await client.resource_for(*kind), name)
    return replace(evidence, queue=queue)


async def _add_cluster(client: Client, evidence: Evidence, read_cluster: ReadCluster) -> Evidence:
    if not (evidence.seeks_nodes or evidence.quota):
        return evidence
    namespace = evidence.job.namespace
    (nodes, placed_pods, sees_all, sees_devices), others = await asyncio.gather(
        read_cluster(namespace), rivals.first_jobs(client, namespace)
    )
    jobs, sees_all_jobs = await rivals.with_those_of_pods(
        client, others, placed_pods or (), None if sees_all else namespace
    )
    listed = {name for node in nodes or () for name, amount in node.allocatable.items() if amount}
    # The nodes cannot explain a wait for GPUs that only the hidden ResourceSlices may list.
    lacks_devices = bool(nodes and not sees_devices and {*evidence.gpu_resources} - listed)
    specs = {}
    for task, pod in {pod.task: pod for pod in reversed(evidence.unplaced)}.items():
        if found := await reads.if_allowed(client.get(PODS, pod.name, namespace=namespace)):
            specs[task] = {**found["spec"], "nodeName": ""}  # It may have been placed meanwhile.
    return replace(
        evidence,
        nodes=None if lacks_devices else nodes,
        hidden="ResourceSlices" if lacks_devices else "nodes",
        placed_pods=placed_pods or (),
        sees_all_pods=sees_all,
        waiting_jobs=[Job(j) for j in jobs if j.status and j.status.phase is Phase.PENDING],
        younger_jobs=frozenset(j.uid for j in jobs if _is_younger(j, evidence.job.stored)),
        sees_all_jobs=sees_all_jobs,
        pod_specs=specs,
    )


def _is_younger(job: GpuJob, other: GpuJob) -> bool:
    created, before = job.metadata.creation_timestamp, other.metadata.creation_timestamp
    return bool(created and before and created > before)


async def _add_claims(client: Client, evidence: Evidence) -> Evidence:
    claims: dict[str, Object | None] = {}
    for name in volume_claims_of(evidence.job) if evidence.seeks_nodes or evidence.pending else ():
        try:
            claims[name] = await client.get(VOLUME_CLAIMS, name, namespace=evidence.job.namespace)
        except NotFound:
            claims[name] = None
        except Forbidden:
            break
    return replace(evidence, claims=claims)


async def _add_events(client: Client, evidence: Evidence) -> Evidence:
    starting = [pod for pod in evidence.pending if pod.node]
    subjects = {f"Pod/{pod.name}": pod.uid for pod in (*evidence.unplaced[:1], *starting[:1])}
    for name, claim in evidence.claims.items():
        if claim and claim.get("status", {}).get("phase") != "Bound":
            subjects[f"PersistentVolumeClaim/{name}"] = claim["metadata"]["uid"]
    messages = await asyncio.gather(
        *(_latest_event(client, evidence.job.namespace, uid) for uid in subjects.values())
    )
    return replace(evidence, events=dict(zip(subjects, messages, strict=True)))


async def _latest_event(client: Client, namespace: str, uid: str) -> str:
    read = client.list(EVENTS, namespace=namespace, field_selector=f"involvedObject.uid={uid}")
    listing = await reads.if_allowed(read)
    dated = [
        (
            event.get("lastTimestamp") or event.get("eventTime") or "",
            order,
            event.get("message", ""),
        )
        for order, event in enumerate(listing.items if listing else ())
        if event.get("reason") not in _REDUNDANT_EVENTS
    ]
    return str(max(dated)[2]) if dated else ""


async def _add_last_lines(client: Client, evidence: Evidence) -> Evidence:
    if evidence.status.phase is not Phase.RUNNING:
        return evidence
    asked = (_last_line(client, evidence.job, pod) for pod in _spread(evidence.running))
    return replace(evidence, last_lines=[line for line in await asyncio.gather(*asked) if line])


async def _add_breakpoints(client: Client, evidence: Evidence, unprompted: bool) -> Evidence:
    """Ask the pods who waits at a breakpoint, if their logs give cause to run a program in each."""
    job = evidence.job
    if not (evidence.last_lines and has_hook(job)):
        return evidence

    async def suggests_attach(pod: Pod) -> bool:
        container, lines = job.main_container(pod.task)["name"], _LINES_AFTER_A_BREAKPOINT
        tail = await read_tail(client, pod.namespace, pod.name, container, lines=lines)
        return bool(tail and _ATTACH_ADVICE in tail.text)

    is_silent = silent_since(evidence) and len(evidence.running) <= _MOST_LOGS
    hints = (suggests_attach(line.pod) for line in evidence.last_lines)
    if (unprompted and (is_silent or job.spec.tty)) or any(await asyncio.gather(*hints)):
        with suppress(KubeError):
            return replace(evidence, breakpoints=(await find_breakpoints(client, job.stored))[0])
    return evidence


async def _add_stacks(client: Client, evidence: Evidence) -> Evidence:
    """Read a silent job's stacks twice, to see whether they move.

    That runs a program in every pod, so a large job leaves it to `gpujob stacks`.
    """
    if evidence.breakpoints or not silent_since(evidence) or len(evidence.running) > _MOST_LOGS:
        return evidence
    with suppress(KubeError):
        first, _ = await ask_pods(client, evidence.job.stored)
        if first:
            await asyncio.sleep(_SECONDS_BETWEEN_STACKS)
            second, _ = await ask_pods(client, evidence.job.stored)
            return replace(evidence, stacks=(first, second))
    return evidence


def _spread(pods: Sequence[Pod]) -> Sequence[Pod]:
    """An even sample, with the first and the last rank, which are the ones that usually log."""
    if len(pods) <= _MOST_LOGS:
        return pods
    return [pods[step * (len(pods) - 1) // (_MOST_LOGS - 1)] for step in range(_MOST_LOGS)]


async def _last_line(client: Client, job: Job, pod: Pod) -> LastLine | None:
    """The pod's last log line. None if the log cannot be read, which is not silence."""
    container = job.main_container(pod.task)["name"]
    tail = await read_last_line(client, pod.namespace, pod.name, container, IDLE_ANSWER)
    if tail and tail.last_state == LOG_IS_KEPT:  # The command itself has printed nothing.
        return LastLine(pod, None, "")
    if tail and tail.time and (answer := StallAnswer.read(tail.text)):
        idle = answer.idle_for(job.spec.stall)
        more = await read_tail(client, pod.namespace, pod.name, container, lines=_LINES_OF_REPORTS)
        own = [
            line for line in (more.text if more else "").split("\n") if not line.startswith(PREFIX)
        ]
        text = LogTail(None, "\n".join(own)).last_state[:_MAX_QUOTE]
        return LastLine(pod, tail.time - idle, text, is_report=True)
    return LastLine(pod, tail.time, tail.last_state[:_MAX_QUOTE]) if tail else None
