"""Kueue's quota, through its contract for plain pods.

Kueue gates the pods, makes a Workload for them, and ungates them when that is admitted. A gang is
a pod group, admitted whole. Other pods are admitted one by one. The Workload belongs to its pods
and is never touched here: it ends when they have gone, or have ended for good.
"""

from collections.abc import Callable, Collection, Sequence
from sys import intern

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.reader import PodMetadata
from gpujob.api.pods.record import Pod, Queued
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.status import Status
from gpujob.gang.admission import Admission
from gpujob.gang.admission.kueue import names, workloads
from gpujob.gang.admission.kueue.groups import groups_by_task, pods_to_mark_last
from gpujob.gang.admission.kueue.names import QUEUE_LABEL
from gpujob.gang.admission.kueue.queues import QUEUES
from gpujob.gang.admission.kueue.workloads import why_waiting
from gpujob.gang.backend import template_labels
from gpujob.gang.kinds import Permission
from gpujob.gang.reads import FindAny, named


class Kueue(Admission):
    title = "Kueue"
    permissions = (Permission(names.API, "workloads", "list watch"),)
    queues = QUEUES
    job_labels = (QUEUE_LABEL,)
    pod_label = names.MANAGED
    # Kueue may take a pod that names no queue: by a LocalQueue named default, or by the setting
    # manageJobsWithoutQueueName.
    takes_unasked = names.WORKLOADS

    def read_pod(self, metadata: PodMetadata) -> Queued:
        size = metadata.annotations.get(names.SIZE, "")
        return Queued(
            group=intern(metadata.labels.get(names.GROUP, "")),
            size=int(size) if size.isdecimal() else 0,
            held=names.MANAGED in metadata.finalizers,
            last=metadata.annotations.get(names.RETRIABLE) == "false",
            system=self.title,
            queue=intern(metadata.labels.get(QUEUE_LABEL, "")),
            role=intern(metadata.annotations.get(names.ROLE, "")),
            pinned=not names.PINNING.isdisjoint(metadata.annotations),
        )

    def applies(self, job: Job) -> bool:
        templates = map(template_labels, job.tasks.values())
        return any(labels.get(QUEUE_LABEL) for labels in (job.stored.metadata.labels, *templates))

    def fixes_membership(self, job: Job) -> bool:
        """Whether scaling must replace all pods, as it must in a gang that names a queue.

        A group cannot grow, so a gang that is scaled must be admitted anew.
        """
        return job.is_gang and bool(job.stored.metadata.labels.get(QUEUE_LABEL))

    def needs(self, job: Job, pods: Collection[Pod]) -> FindAny | None:
        if not ((pod := workloads.last_deleted(job, pods) or _gated(pods)) and pod.queued):
            return None
        topic = named(pod.namespace, pod.queued.group) if pod.queued.group else pod.uid
        return FindAny(names.WORKLOADS, topic, workloads.summary)

    def waiting(self, job: Job, pods: Collection[Pod], found: Sequence[Object]) -> Waiting | None:
        if (pod := _gated(pods)) and pod.queued:
            return why_waiting(pod.queued.queue, next(iter(found), None))
        return None

    def place_holder(self, job: Job, pods: Collection[Pod], found: Sequence[Object]) -> Pod | None:
        return workloads.place_holder(job, pods, found[0]) if found else None

    def ignored(self, job: Job, pods: Collection[Pod]) -> list[str]:
        if not job.stored.metadata.labels.get(QUEUE_LABEL):
            queued = {n for n, task in job.tasks.items() if QUEUE_LABEL in template_labels(task)}
            pods = [pod for pod in pods if pod.task in queued] if queued else ()
        pod = next((pod for pod in pods if not (pod.deleted or pod.has_ended)), None)
        if pod and not pod.queued:  # Its webhook has let the pod pass.
            return [f"the label {QUEUE_LABEL} (Kueue does not manage these pods)"]
        return []

    def join(
        self, job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
    ) -> Callable[[PodDraft], None]:
        given = job.stored.metadata
        labels = {k: v for k, v in given.labels.items() if v and k in names.INHERITED_LABELS}
        topology, provisioning = (
            {key: value for key, value in given.annotations.items() if key.startswith(prefix)}
            for prefix in (names.TOPOLOGY, names.PROVISIONING)
        )
        group_of = groups_by_task(job, status, pods, starting) if job.is_gang else {}

        def join(pod: PodDraft) -> None:
            pod.labels.update(labels)
            # Kueue refuses a pod with two kinds of topology, so a template's own stand alone.
            if not any(key.startswith(names.TOPOLOGY) for key in pod.annotations):
                pod.annotations.update(topology)
            pod.annotations.update(provisioning | pod.annotations)
            if group := group_of.get(pod.task.name):
                group.add(pod)
            if status and status.excluded_nodes:
                _exclude(pod.spec, status.excluded_nodes)

        return join

    def release(self, pods: Collection[Pod], attempt: int | None) -> list[tuple[Pod, Object]]:
        # Kueue keeps a deleted member until its replacement exists, which needs its name.
        let_go: Object = {"metadata": {"$deleteFromPrimitiveList/finalizers": [names.MANAGED]}}
        close: Object = {"metadata": {"annotations": {names.RETRIABLE: "false"}}}
        patches = [(pod, let_go) for pod in pods if pod.deleted and pod.queued and pod.queued.held]
        return patches + [(pod, close) for pod in pods_to_mark_last(pods, attempt)]


def _exclude(spec: Object, nodes: Sequence[str]) -> None:
    """Require other nodes. Kueue's topology-aware scheduling ignores a mere preference."""
    elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in nodes]
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):  # Any one term would do.
        term["matchFields"] = [*term.get("matchFields", ()), *elsewhere]


def _gated(pods: Collection[Pod]) -> Pod | None:
    return next((pod for pod in pods if pod.is_gated and pod.queued and not pod.deleted), None)


ADMISSION = Kueue()
