"""Why pods do not exist, or do not start on the nodes that they have."""

import re
from collections.abc import Iterator
from decimal import Decimal

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pod import Pod, PodReason
from gpujob.api.units import parse_quantity
from gpujob.api.usage import Amounts, add_up, quota_usage
from gpujob.manifests.volumes import claim_name
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, quantity, some
from gpujob.sdk.insight.why.busy import holders
from gpujob.sdk.insight.why.snapshot import Snapshot

# The controller's words for what it could not create. Nothing else records a refusal.
_QUOTA = re.compile(r"exceeded quota: ([^,\s]+), (.*)")
_CLASH = re.compile(r"Cannot create (\S+) (\S+): one with that name exists, and (.*)")
_NAMESAKE = re.compile(r"Waiting for (\S+) (\S+), of an earlier job with this name")
_REFUSED = re.compile(r"Cannot (create|read) (\S+ [^\s:]+): (.*)", re.DOTALL)
_FAILED_MOUNT = re.compile(r"Pod (\S+) cannot start \(FailedMount\): (.*)")
_MISSING_CLAIM = re.compile(r"Waiting for PersistentVolumeClaim (\S+) to exist")


def quota_in_the_way(message: str) -> str | None:
    return match[1] if (match := _QUOTA.search(message)) else None


def claims_of(job: Job) -> list[str]:
    in_templates = (
        volume["persistentVolumeClaim"]["claimName"]
        for task in job.tasks.values()
        for volume in (task.template.get("spec") or {}).get("volumes") or ()
        if volume.get("persistentVolumeClaim")
    )
    return list(dict.fromkeys([*(claim_name(job, v) for v in job.spec.volumes), *in_templates]))


def refusals(snapshot: Snapshot) -> Iterator[Finding]:
    message = snapshot.status.message
    if match := _QUOTA.search(message):
        yield _quota(snapshot, match[1], match[2])
    elif match := _CLASH.match(message):
        kind, name, whose = match.groups()
        yield Finding(
            Topic.NAME_CLASH,
            f"It needs the name {name} for a {kind}, and that name is taken.",
            facts("Taken by", f"a {kind} that {whose}"),
            (
                Step("Submit the job under another name."),
                Step(
                    "Or delete that object, if it is not needed. The job then starts by itself.",
                    snapshot.command(f"kubectl describe {kind.lower()} {name}"),
                ),
            ),
        )
    elif match := _NAMESAKE.match(message):
        kind, name = match.groups()
        look = snapshot.command(f"kubectl describe {kind.lower()} {name}")
        yield Finding(
            Topic.NAME_CLASH,
            f"An earlier job with this name has left the {kind} {name} behind.",
            steps=(Step("It should go within its grace period. If not, see what holds it.", look),),
        )
    elif match := _REFUSED.match(message):
        yield Finding(
            Topic.REFUSED,
            f"The controller cannot {match[1]} {match[2]}.",
            facts("Server", match[3]),
            (Step("Remove the cause. The controller tries again at least every 30 s."),),
        )


def _quota(snapshot: Snapshot, name: str, refusal: str) -> Finding:
    job = snapshot.job
    look = snapshot.command(f"kubectl describe quota {name}")
    wait = Step("Wait: it starts by itself when others in the namespace end.", look)
    summary = f"Too little is left of the quota {name}."
    if not snapshot.quota:
        return Finding(Topic.QUOTA, summary, facts("Server", refusal), (wait,))
    hard = _amounts(snapshot.quota["spec"].get("hard"))
    used = _amounts(snapshot.quota.get("status", {}).get("used"))
    each = {task: quota_usage(job.tasks[task].template["spec"]) for task in snapshot.wanted}
    missing = {task: job.tasks[task].replicas - snapshot.created.get(task, 0) for task in each}
    needs = add_up({key: n * missing[task] for key, n in each[task].items()} for task in each)
    over = [key for key in hard if needs.get(key) and needs[key] + used.get(key, 0) > hard[key]]
    if not over:  # It has just been freed, or admission adds to what the template asks for.
        return Finding(Topic.QUOTA, summary, facts("Server", refusal), (wait,))
    all_at_once = job.is_gang and job.gang_size == sum(snapshot.wanted.values())
    least = {k: needs[k] if all_at_once else max(u.get(k, 0) for u in each.values()) for k in over}
    key = max(over, key=lambda key: least[key] > hard[key])
    resource = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
    left = max(hard[key] - used.get(key, 0), Decimal())
    neighbours = (placed for placed in snapshot.placed_pods if placed.namespace == job.namespace)
    shown = (
        *facts("Needs", amount(resource, needs[key])),
        *facts("Left", f"{quantity(resource, left)} of {quantity(resource, hard[key])} ({key})"),
        *holders(snapshot, neighbours, resource),
    )
    if least[key] > hard[key]:
        step = Step("Make the job smaller, or ask for a larger quota.", look)
        return Finding(Topic.QUOTA, f"It is larger than the whole quota {name}.", shown, (step,))
    return Finding(Topic.QUOTA, summary, shown, (wait,))


def _amounts(quantities: Object | None) -> Amounts:
    return {key: parse_quantity(value) for key, value in (quantities or {}).items()}


def claims(snapshot: Snapshot) -> Iterator[Finding]:
    job = snapshot.job
    # The job's own claims are made just before its pods, so their absence is never the cause.
    own = {claim_name(job, volume) for volume in job.spec.volumes if volume.volume_claim}
    known = dict(snapshot.claims)
    if reported := _MISSING_CLAIM.match(snapshot.status.message):
        known.setdefault(reported[1], None)
    for name, claim in known.items():
        if claim is None and name not in own:
            step = Step(
                "Create it, and the job starts by itself. Or check the name.",
                snapshot.command("kubectl get pvc"),
            )
            yield Finding(Topic.CLAIM, f"The claim {name} does not exist.", steps=(step,))
        elif claim and _is_unbound(snapshot, claim):
            spec = claim["spec"]
            size = spec.get("resources", {}).get("requests", {}).get("storage", "a volume")
            yield Finding(
                Topic.CLAIM,
                f"The claim {name} has no volume.",
                (
                    *facts("Wants", f"{size}, of class {spec.get('storageClassName') or '(none)'}"),
                    *facts("Event", snapshot.events.get(f"PersistentVolumeClaim/{name}", "")),
                ),
                (Step("Check that its class exists, and can provide it.", "kubectl get sc"),),
            )


def _is_unbound(snapshot: Snapshot, claim: Object) -> bool:
    # Many claims are bound only once a pod is placed, and are then not what the pod waits for.
    blamed = re.search("PersistentVolumeClaim|persistent volume", snapshot.scheduler_says)
    return bool(blamed) and claim.get("status", {}).get("phase") != "Bound"


def dependencies(snapshot: Snapshot) -> Iterator[Finding]:
    job = snapshot.job
    for task in job.tasks.values():
        if not (task.depends_on and task.replicas and (awaited := snapshot.awaited(task))):
            continue
        to_be_ready = task.depends_on.condition == "Ready"
        goal, state = ("be ready", "ready") if to_be_ready else ("succeed", "succeeded")
        joint = " or " if task.depends_on.iteration == "any" else " and "
        progress = (
            f"{name}: {good:,} of {count(job.tasks[name].minimum, 'pod')} {state}"
            for name, good in awaited.items()
        )
        first = next(iter(awaited))
        logs = snapshot.command(f"gpujob logs {job.name} --task {first}")
        yield Finding(
            Topic.DEPENDENCY,
            f"Task {task.name} waits for {joint.join(awaited)} to {goal}.",
            facts("So far", *progress),
            (Step(f"See how far {first} has got.", logs),),
        )


def containers(snapshot: Snapshot) -> Iterator[Finding]:
    """One finding for each way in which containers are stuck, however many pods share it."""
    stuck: dict[str, list[tuple[Pod, PodReason]]] = {}
    # A pod's own status does not show a missing Secret or ConfigMap, but the controller looks.
    unmounted = _FAILED_MOUNT.match(snapshot.status.message)
    for pod in snapshot.pods or ():
        waiting = pod.waiting
        if unmounted and unmounted[1] == pod.name:
            waiting = PodReason("FailedMount", unmounted[2])
        if waiting and not pod.deleted:
            kind = "Image" if "Image" in waiting.reason else waiting.reason
            stuck.setdefault(kind, []).append((pod, waiting))
    for kind, cases in stuck.items():
        pod, cause = cases[0]
        shown = (
            *facts("Pods", some([pod.name for pod, _ in cases], 2)),
            *facts("Node says", cause.message or cause.reason),
            *_deadline(snapshot),
        )
        if kind == "Image":
            yield _image(snapshot, pod, shown)
        elif kind == "CrashLoopBackOff":
            logs = snapshot.command(f"kubectl logs {pod.name} --all-containers --previous")
            summary = f"A container keeps crashing, with {count(pod.restarts, 'restart')} so far."
            yield Finding(Topic.CONTAINER, summary, shown, (Step("Read its last run.", logs),))
        else:
            look = snapshot.command(f"kubectl describe pod {pod.name}")
            step = Step("Create what is missing, or correct the job and submit it again.", look)
            yield Finding(Topic.CONTAINER, f"A container cannot start ({kind}).", shown, (step,))
    if not stuck and (starting := [pod for pod in snapshot.pending if pod.node]):
        yield _starting(snapshot, starting)


def _image(snapshot: Snapshot, pod: Pod, shown: tuple[Fact, ...]) -> Finding:
    job = snapshot.job
    spec = job.tasks[pod.task].template["spec"]
    images = {c.get("image", "") for c in (*spec.get("initContainers", ()), *spec["containers"])}
    named = {image for image in images if pod.waiting and f'"{image}"' in pod.waiting.message}
    advice = "Check its name and tag, and that the namespace has a pull secret for the registry."
    step = Step(advice)
    if job.is_short_form:
        edit = snapshot.command(f"kubectl edit gj {job.name}")
        step = Step(f"{advice} Changing spec.image starts a new run.", edit)
    shown = (*facts("Image", *sorted(named or images)), *shown)
    return Finding(Topic.IMAGE, "An image cannot be pulled.", shown, (step,))


def _deadline(snapshot: Snapshot) -> tuple[Fact, ...]:
    deadlines = [t.deadline for t in snapshot.status.timers if t.cause == "CannotStart"]
    return facts(
        "Deadline", f"the job fails in {snapshot.until(min(deadlines))}" if deadlines else ""
    )


def _starting(snapshot: Snapshot, pods: list[Pod]) -> Finding:
    pod = pods[0]
    look = snapshot.command(f"kubectl describe pod {pod.name}")
    return Finding(
        Topic.STARTING,
        f"{count(len(pods), 'pod')} of {snapshot.job.replicas:,} "
        f"{'is' if len(pods) == 1 else 'are'} placed and still starting.",
        (
            *facts("Pod", f"{pod.name} on {pod.node}, created {snapshot.since(pod.created)} ago"),
            *facts("Event", snapshot.events.get(f"Pod/{pod.name}", "")),
        ),
        (Step("Wait: pulling a large image or attaching a volume can take minutes.", look),),
    )
