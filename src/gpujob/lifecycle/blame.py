"""Whose fault an incident is, where the pod's own ending does not settle it.

A broken GPU, a node under pressure and a peer that never started are the cluster's doing. But the
job's own image, appetite or volume causes the same signs on every node. So the cluster takes the
blame at first, and the job takes it when the same thing keeps happening.
"""

from dataclasses import replace
from itertools import takewhile

from msgspec import structs

from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.types.policies import Event
from gpujob.api.types.status import NEVER_STARTED, NODE_PRESSURE
from gpujob.api.types.uploads import STEP_FAILURES
from gpujob.lifecycle.incidents import Incident, lifetime
from gpujob.lifecycle.status_draft import StatusDraft

FREE_REPEATS = 2


def assign(draft: StatusDraft, incident: Incident) -> Incident:
    """Return the incident, blamed on the job or on the cluster, for the policies to act on."""
    place = incident.task_state.name, incident.index
    if incident.event is Event.POD_FAILED and draft.timers.is_stored(Event.POD_FAILED, *place):
        return incident  # An earlier pass blamed the job, and started a policy's timer.
    if incident.cause.diagnosis == NODE_PRESSURE:
        if not keeps_happening(draft, incident):
            return incident
        own = structs.replace(incident.cause, reason=NODE_PRESSURE)
        return replace(incident, event=Event.POD_FAILED, by_cluster=False, cause=own)
    if incident.event is not Event.POD_FAILED or _has_exit_code_policy(draft, incident):
        return incident
    if incident.crash.diagnosis == GPU_FAULT:
        # Months of training meet several bad GPUs in a row. Only quick ones are suspicious.
        is_quick = lifetime(incident) < draft.timings.quick_failure
        if not (is_quick and keeps_happening(draft, incident)):
            return _on_the_cluster(incident, GPU_FAULT, incident.pod)
    elif absent := _absent_peer(draft, incident):
        incident = replace(incident, cause=structs.replace(incident.cause, diagnosis=NEVER_STARTED))
        if not keeps_happening(draft, incident):
            return _on_the_cluster(incident, "PeerNotStarted", absent)
    return incident


def keeps_happening(draft: StatusDraft, incident: Incident) -> bool:
    """Whether the last tries ended with this diagnosis too. One try may have many victims."""
    recent = reversed(draft.status.failures)
    alike = list(takewhile(lambda failure: failure.diagnosis == incident.diagnosis, recent))
    attempts = {failure.attempt for failure in alike} - {draft.status.attempt}
    in_this_pod = [failure for failure in alike if failure.pod == incident.pod_name(draft)]
    return max(len(attempts), len(in_this_pod)) >= FREE_REPEATS


def _has_exit_code_policy(draft: StatusDraft, incident: Incident) -> bool:
    """Whether a policy names the exit code. The user's own rule then decides, not our guess."""
    policies = (*incident.task_state.spec.policies, *draft.job.spec.policies)
    return any(policy.exit_code in incident.cause.exit_codes for policy in policies)


def _on_the_cluster(incident: Incident, reason: str, at_fault: Pod | None) -> Incident:
    """Turn a failure into a disruption, so that it spends no retry."""
    return replace(
        incident,
        event=Event.POD_EVICTED,
        by_cluster=True,
        cause=structs.replace(incident.cause, reason=reason),
        bad_node=at_fault.node if at_fault else "",
    )


def _absent_peer(draft: StatusDraft, incident: Incident) -> Pod | None:
    """A pod that the failed one may have waited for in vain. A quick crash is its own."""
    job, pod = draft.job, incident.pod
    waited = incident.crash.lost_a_peer or lifetime(incident) >= draft.timings.quick_failure
    has_begun = incident.cause.reason not in STEP_FAILURES.values()
    if not (pod and has_begun and waited and (job.is_gang or job.fixed_membership)):
        return None
    peers = draft.open_pods()
    absent = [
        peer
        for peer in peers
        if peer is not pod
        and not peer.failure
        and (peer.phase == "Pending" or (peer.running_since or incident.time) > incident.time)
    ]
    if not job.fixed_membership and len(peers) - len(absent) >= Quorum.of(job).size:
        return None  # They are spare pods.
    return max(absent, key=lambda peer: bool(peer.node), default=None)
