"""Gives pods the host names, labels and indexes that they would have in a JobSet.

A task with partitions is a replicated job, and each partition is one of its Jobs. Any other task
is a single Job, named as JobSet would: `workers-0`. Its host names are then its pods' names, which
is what the framework plugins expect.
"""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha1
from itertools import accumulate
from typing import Annotated

from msgspec import Meta

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.model import DNS_LABEL
from gpujob.api.names import JOB_LABEL, MAX_NAME_LENGTH
from gpujob.api.types.spec import TaskSpec
from gpujob.plugins.batch import join_job
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.hosts import subdomain
from gpujob.plugins.options import Options


class JobSetOptions(Options, frozen=True):
    dns: bool = True
    publish_not_ready_addresses: bool = True
    coordinator: Annotated[str, Meta(pattern=DNS_LABEL)] = ""
    """Its host name after the job's name, such as `driver-0-0`."""


class JobSet(BuiltIn):
    options: JobSetOptions
    stage = 2

    def implies(self) -> dict[str, list[str]]:
        if not self.options.dns:
            return {}
        publish = f"--publish-not-ready-addresses={self.options.publish_not_ready_addresses}"
        # svc would list pods' names, which are not the host names of a task with partitions.
        return {"svc": [publish, "--disable-network-policy", "--host-lists=never"]}

    def problems(self) -> Iterator[str]:
        for task in self.job.tasks.values():
            name, job_index, index = _place(task, max(task.replicas - 1, 0))
            if len(host := f"{self.job.name}-{name}-{job_index}-{index}") > MAX_NAME_LENGTH:
                yield f"the host name {host} is longer than {MAX_NAME_LENGTH} characters"
        if len(self._coordinator) > MAX_NAME_LENGTH:
            yield f"the coordinator's address {self._coordinator} is too long for a label"

    def edit(self, pod: PodDraft) -> None:
        name, job_index, index = _place(pod.task, pod.index)
        batch_job = f"{self.job.name}-{name}-{job_index}"
        join_job(pod, batch_job, index)
        key = sha1(f"{self.job.namespace}/{batch_job}".encode(), usedforsecurity=False)
        facts = {
            "jobset-name": self.job.name,
            "replicatedjob-name": name,
            "replicatedjob-replicas": _jobs(pod.task),
            "global-replicas": sum(map(_jobs, self.job.tasks.values())),
            "job-index": job_index,
            "job-global-index": self._jobs_before[pod.task.name] + job_index,
            "job-key": key.hexdigest(),
            "restart-attempt": pod.attempt,
        }
        if self._coordinator:
            facts["coordinator"] = self._coordinator
        for target in (pod.labels, pod.annotations):
            target.update({f"jobset.sigs.k8s.io/{k}": str(fact) for k, fact in facts.items()})

    def objects(self) -> Iterator[SideObject]:
        """A Service for each subdomain but the job's own name, which svc already serves."""
        if not self.options.dns:
            return
        spec = {
            "clusterIP": "None",
            "selector": {JOB_LABEL: self.job.name},
            "publishNotReadyAddresses": self.options.publish_not_ready_addresses,
        }
        for name in sorted({subdomain(self.job, t) for t in self.job.tasks} - {self.job.name}):
            yield SideObject(
                {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
            )

    @cached_property
    def _jobs_before(self) -> dict[str, int]:
        counts = accumulate(map(_jobs, self.job.tasks.values()), initial=0)
        return dict(zip(self.job.tasks, counts, strict=False))

    @cached_property
    def _coordinator(self) -> str:
        domain = subdomain(self.job, next(iter(self.job.tasks)))
        return self.options.coordinator and f"{self.job.name}-{self.options.coordinator}.{domain}"


def _jobs(task: TaskSpec) -> int:
    return task.partition_policy.total_partitions if task.partition_policy else 1


def _place(task: TaskSpec, index: int) -> tuple[str, int, int]:
    """A pod's replicated job, its Job's index, and its own index in that Job."""
    if task.partition_policy:
        return task.name, *divmod(index, task.partition_policy.partition_size)
    return task.name.removesuffix("-0"), 0, index
