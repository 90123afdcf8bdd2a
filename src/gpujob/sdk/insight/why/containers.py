"""Explains why pods that have a node do not start."""

from collections.abc import Iterator

from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.reasons.messages import describe_missing
from gpujob.api.reasons.waiting import WaitReason
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.why.evidence import Evidence


def containers(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each way in which containers are stuck, however many pods share it."""
    stuck: dict[str, list[tuple[Pod, PodReason]]] = {}
    unmounted = _unmounted_tasks(evidence)
    for pod in evidence.pods or ():
        waiting = pod.waiting
        if pod.task in unmounted and pod.is_starting:
            waiting = PodReason("FailedMount", describe_missing(evidence.waiting))
        if waiting and not pod.deleted:
            kind = "Image" if "Image" in waiting.reason else waiting.reason
            stuck.setdefault(kind, []).append((pod, waiting))
    for kind, cases in stuck.items():
        pod, cause = cases[0]
        shown = (
            *facts("Pods", some([pod.name for pod, _ in cases], 2)),
            *facts("Node says", cause.message or cause.reason),
            *_deadline(evidence),
        )
        if kind == "Image":
            yield _image(evidence, pod, shown)
        elif kind == "CrashLoopBackOff":
            logs = evidence.command(f"kubectl logs {pod.name} --all-containers --previous")
            summary = f"A container keeps crashing, with {count(pod.restarts, 'restart')} so far."
            yield Finding(Topic.CONTAINER, summary, shown, (Step("Read its last run.", logs),))
        else:
            look = evidence.command(f"kubectl describe pod {pod.name}")
            step = Step("Create what is missing, or correct the job and submit it again.", look)
            yield Finding(Topic.CONTAINER, f"A container cannot start ({kind}).", shown, (step,))
    if not stuck and (starting := [pod for pod in evidence.pending if pod.node]):
        yield _starting(evidence, starting)


def _unmounted_tasks(evidence: Evidence) -> list[str]:
    """The tasks whose pods wait for a missing Secret or ConfigMap.

    A pod's status does not show that, so this goes by the one pod that the controller names.
    """
    waiting = evidence.waiting
    named = next((pod.task for pod in evidence.pods or () if pod.name == waiting.pod), None)
    if waiting.reason != WaitReason.MOUNT_MISSING or not named:
        return []
    volumes = {n: t.template["spec"].get("volumes") or () for n, t in evidence.job.tasks.items()}
    return [task for task, own in volumes.items() if all(v in own for v in volumes[named])]


def _image(evidence: Evidence, pod: Pod, shown: tuple[Fact, ...]) -> Finding:
    job = evidence.job
    spec = job.tasks[pod.task].template["spec"]
    images = {c.get("image", "") for c in (*spec.get("initContainers", ()), *spec["containers"])}
    named = {image for image in images if pod.waiting and f'"{image}"' in pod.waiting.message}
    advice = "Check its name and tag, and that the namespace has a pull secret for the registry."
    step = Step(advice)
    if job.is_short_form:
        edit = evidence.command(f"kubectl edit gj {job.name}")
        step = Step(f"{advice} Changing spec.image starts a new run.", edit)
    shown = (*facts("Image", *sorted(named or images)), *shown)
    return Finding(Topic.IMAGE, "An image cannot be pulled.", shown, (step,))


def _deadline(evidence: Evidence) -> tuple[Fact, ...]:
    deadlines = [t.deadline for t in evidence.status.timers if t.cause == "CannotStart"]
    return facts(
        "Deadline", f"the job fails in {evidence.until(min(deadlines))}" if deadlines else ""
    )


def _starting(evidence: Evidence, pods: list[Pod]) -> Finding:
    pod = pods[0]
    look = evidence.command(f"kubectl describe pod {pod.name}")
    return Finding(
        Topic.STARTING,
        f"{count(len(pods), 'pod')} of {evidence.job.replicas:,} "
        f"{'is' if len(pods) == 1 else 'are'} placed and still starting.",
        (
            *facts("Pod", f"{pod.name} on {pod.node}, created {evidence.since(pod.created)} ago"),
            *facts("Event", evidence.events.get(f"Pod/{pod.name}", "")),
        ),
        (Step("Wait: pulling a large image or attaching a volume can take minutes.", look),),
    )
