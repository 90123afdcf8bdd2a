"""Chooses the claim that keeps a new job's outputs, and checks that its pods can use it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing, suppress
from pathlib import PurePosixPath

from gpujob.api.facts.outputs import (
    CLAIM_LABEL,
    CODE_IN_POD,
    DEFAULT_CLAIM,
    OUTPUTS_IN_POD,
    claim_of,
    is_for_outputs,
)
from gpujob.api.model import Object
from gpujob.api.names import SWEEP_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.kube import NODES, AlreadyExists, Client, Forbidden, NotFound
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import GPUJOBS, as_job
from gpujob.sdk.warn import warn

_LOCAL_SPEC = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}


async def is_local_cluster(client: Client) -> bool:
    """Whether this is gpujob's local cluster, where a claim is only a folder."""
    with suppress(Forbidden):
        async with aclosing(client.pages(NODES, page_size=1)) as pages:
            for node in (await anext(pages)).items:
                version = node["status"].get("nodeInfo", {}).get("kubeletVersion", "")
                return bool(version.endswith("+gpujob"))
    return False


class Places:
    """Serves one submission, and reads each claim and predecessor once."""

    def __init__(self, client: Client, namespace: str, *, dry_run: bool) -> None:
        self._client, self._namespace, self._dry_run = client, namespace, dry_run
        self._claims: dict[tuple[str, str], Object | None] = {}
        self._of_jobs: dict[tuple[str, str], str | None] = {}  # By namespace, and job or sweep.

    async def fill_in(self, documents: Sequence[Object]) -> list[Object]:
        """The jobs, each with a claim if it has code and has not declined. Raises `JobError`."""
        filled, pods = [], Counter[tuple[str, str]]()
        for document in documents:
            job, outputs = as_job(document), document["spec"].get("outputs") or {}
            namespace, claim = job.namespace or self._namespace, claim_of(job)
            wants_one = job.spec.code or job.spec.dev or "resumeFrom" in outputs
            if wants_one and not (claim or outputs.get("disabled")):
                claim = await self._choose(job, namespace)
                spec = document["spec"] | {"outputs": outputs | {"claim": claim}}
                filled.append(document | {"spec": spec})
            else:
                filled.append(document)
            for name in job.name, job.metadata.labels.get(SWEEP_LABEL, ""):
                self._of_jobs[namespace, name] = claim
            if claim:
                await self._check(namespace, claim, job)
                _warn_of_a_workdir_elsewhere(job)
                pods[namespace, claim] += job.spec.total_replicas
        for (namespace, claim), count in pods.items():
            await self._adopt(namespace, claim, count)
        return filled

    async def _choose(self, job: GpuJob, namespace: str) -> str:
        for after in job.spec.after:
            if claim := await self._of_predecessor(namespace, after.job):
                return claim
        if await self._claim(namespace, DEFAULT_CLAIM):
            return DEFAULT_CLAIM
        # A claim that the job makes for itself would be deleted with it.
        if first := next(filter(None, (v.volume_claim_name for v in job.spec.volumes)), None):
            return first
        flag = f" -n {namespace}" * (namespace != self._client.namespace)
        raise JobError(
            f"the namespace {namespace} has no place for what the job writes, such as its model, "
            "which would be lost with its pods. Make one, once:\n"
            f"  gpujob volume create {DEFAULT_CLAIM} --size 100Gi{flag}\n"
            "Or name a claim with --outputs CLAIM, or keep nothing with --no-outputs."
        )

    async def _of_predecessor(self, namespace: str, name: str) -> str | None:
        if (namespace, name) not in self._of_jobs:
            self._of_jobs[namespace, name] = None
            for candidate in name, f"{name}-0":  # The name may be a sweep's.
                with suppress(NotFound):
                    job = as_job(await self._client.get(GPUJOBS, candidate, namespace=namespace))
                    if name in (job.name, job.metadata.labels.get(SWEEP_LABEL)):
                        self._of_jobs[namespace, name] = claim_of(job)
                        break
        return self._of_jobs[namespace, name]

    async def _claim(self, namespace: str, name: str) -> Object | None:
        """The claim, if this user sees it. The local cluster gets the default one on first use."""
        if (key := (namespace, name)) not in self._claims:
            self._claims[key] = None
            with suppress(NotFound, Forbidden):
                self._claims[key] = await self._client.get(VOLUME_CLAIMS, name, namespace=namespace)
            if (
                not self._claims[key]
                and name == DEFAULT_CLAIM
                and await is_local_cluster(self._client)
            ):
                self._claims[key] = new = {"metadata": {"name": name}, "spec": _LOCAL_SPEC}
                with suppress(AlreadyExists, NotFound):  # The job's own error names the namespace.
                    await self._client.create(
                        VOLUME_CLAIMS, new, namespace=namespace, dry_run=self._dry_run
                    )
        return self._claims[key]

    async def _check(self, namespace: str, name: str, job: GpuJob) -> None:
        """Refuse a claim on which the job can never run. For a missing one it waits."""
        if not (claim := await self._claim(namespace, name)):
            return
        modes, pods = claim["spec"]["accessModes"], job.spec.total_replicas
        if claim["metadata"].get("deletionTimestamp"):
            problem = "is being deleted"
        elif modes == ["ReadOnlyMany"]:
            problem = "is read-only (ReadOnlyMany)"
        elif "ReadWriteOncePod" in modes and pods > 1:
            problem = f"allows one pod at a time (ReadWriteOncePod), so {pods} cannot share it"
        else:
            return
        raise JobError(
            f"the claim {name}, which would keep the job's outputs, {problem}; "
            "name another with --outputs CLAIM, or keep nothing with --no-outputs"
        )

    async def _adopt(self, namespace: str, name: str, pods: int) -> None:
        """Warn if nodes cannot share the claim, and label it as one that holds outputs."""
        if not (claim := self._claims[namespace, name]):
            return
        if pods > 1 and "ReadWriteMany" not in claim["spec"]["accessModes"]:
            warn(
                f"the claim {name}, which keeps the outputs, is not ReadWriteMany, so nodes cannot "
                f"share it: of the {pods} pods, only those on one node can run at a time"
            )
        if not (is_for_outputs(claim) or self._dry_run):
            label = {"metadata": {"labels": {CLAIM_LABEL: "true"}}}
            try:
                await self._client.patch(VOLUME_CLAIMS, name, label, namespace=namespace)
            except Forbidden:
                warn(f"once the job is deleted, `gpujob outputs` will need --claim {name}")


def _warn_of_a_workdir_elsewhere(job: GpuJob) -> None:
    kept = CODE_IN_POD, OUTPUTS_IN_POD, *(volume.mount_path for volume in job.spec.volumes)
    workdir = PurePosixPath(CODE_IN_POD, job.spec.working_dir or "")
    if job.spec.code and not any(map(workdir.is_relative_to, kept)):
        warn(f"what the command writes in {workdir} is not kept; write to $GPUJOB_OUTPUTS")
