"""Finds the runs' folders on claims, whether or not their jobs still exist, and deletes them."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from gpujob.api.facts.outputs import (
    FILES,
    ROOT,
    claim_of,
    folder_of,
    is_for_outputs,
    run_path,
)
from gpujob.api.model import DNS_SUBDOMAIN, Object
from gpujob.api.names import JOB_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.kube import PODS, Client, NotFound
from gpujob.kube.resources import UNFINISHED_PODS, VOLUME_CLAIMS
from gpujob.sdk.errors import JobError, JobNotFound
from gpujob.sdk.jobs.reading import GPUJOBS, Target, as_job
from gpujob.sdk.outputs.place import is_local_cluster
from gpujob.sdk.outputs.reader import open_claim, read_claim
from gpujob.sdk.remote.pod_files import PodShell
from gpujob.sdk.warn import warn

_POLL_SECONDS = 0.2
# For each run of the jobs that match a pattern: its start, its owner, whether this user can read
# that owner's private files, and its path.
_RUNS = f"""
ls -A . >/dev/null && {{ [ ! -e {ROOT} ] || ls {ROOT} >/dev/null; }} || exit 2
for run in {ROOT}/${{1#./}}/*; do
  [ -d "$run/{FILES}" ] || continue
  start=$run/started readable=yes
  if [ -e "$start" ]; then cat "$start" 2>/dev/null || readable=no; else start=$run; fi
  echo "$(stat -c '%Y %y %u %g' "$start") $readable $run"
done
"""
_RUN = re.compile(
    r"^(\d+) \S+ [\d:]+(\.\d+)?.* (\d+) (\d+) (yes|no) \S+/([a-z0-9.-]+)/([-0-9a-f]+)$", re.M
)
_NAME = re.compile(DNS_SUBDOMAIN)
_SIZES = f"du -sk {ROOT}/*/*/{FILES} 2>/dev/null; exit 0"
_REMOVE = """
rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@"; rm -rf "$@"; } || exit 2
rmdir "${1%/*}" 2>/dev/null; exit 0
"""


class NoOutputs(JobError):
    """Nothing is kept of that job."""


@dataclass(frozen=True, slots=True)
class KeptRun:
    """The folder that one run of a job has on a claim."""

    job: str
    run: str
    """Tells it from the job's other runs, and from those of other jobs of that name."""
    claim: str
    started: datetime
    size: int | None = None
    """The bytes that its working folder takes on the claim, if they were counted."""

    @property
    def path(self) -> str:
        """The folder's path from the top of the claim."""
        return run_path(self.job, self.run)


@dataclass(frozen=True, slots=True)
class _Found:
    run: KeptRun
    shell: PodShell
    needs_user: tuple[int, int] | None
    """The run's owner, if `shell` cannot read that user's private files."""


async def list_runs(
    client: Client, namespace: str, claim: str | None = None, *, sizes: bool = False
) -> list[KeptRun]:
    """The runs on this claim, or else on all that are known to hold any, oldest first."""
    runs = []
    for name in await _claims(client, namespace, claim):
        async with open_claim(client, namespace, name) as shell:
            found = await _find(shell, name, None)
            lines = (await shell.ask(_SIZES)).splitlines() if sizes and found else []
        kibibytes = {path: size for size, _, path in (line.partition("\t") for line in lines)}
        for run in (each.run for each in found):
            size = kibibytes.get(f"{run.path}/{FILES}")
            runs.append(
                KeptRun(run.job, run.run, name, run.started, int(size) << 10 if size else None)
            )
    return sorted(runs, key=lambda run: run.started)


@asynccontextmanager
async def open_run(
    client: Client,
    namespace: str,
    job: GpuJob | str,
    *,
    claim: str | None = None,
    run: str | None = None,
) -> AsyncIterator[tuple[PodShell, KeptRun]]:
    """Inside the block, the shell can read the run's folder.

    That is the job's current run or, for a deleted job's name, the latest. `run` names another.
    Raises `NoOutputs`, or `JobNotFound` for a name that neither a job nor a folder has.
    """
    async with AsyncExitStack() as stack:
        shell, chosen, _ = await _open(stack, client, namespace, job, claim, run, write=False)
        yield shell, chosen


async def purge(client: Client, namespace: str, job: GpuJob | str) -> None:
    """Delete the folders of every run of a deleted job, but not those of its namesakes."""
    if isinstance(job, GpuJob) and not claim_of(job):
        return
    await _wait_until_pods_end(client, Target.of(job, namespace))
    async with AsyncExitStack() as stack:
        try:
            shell, chosen, runs = await _open(stack, client, namespace, job, None, None, write=True)
        except NoOutputs:
            return
        own = [
            run
            for run in runs
            if _job_id(run.run) == _job_id(chosen.run) and run.claim == chosen.claim
        ]
        await shell.run(_REMOVE, *(run.path for run in own))
    if others := len(runs) - len(own):
        which = f"{others} other {'run' if others == 1 else 'runs'} named {chosen.job}"
        warn(f"the outputs of {which} stay; see `gpujob outputs`")


async def _open(
    stack: AsyncExitStack,
    client: Client,
    namespace: str,
    job: GpuJob | str,
    claim: str | None,
    run: str | None,
    *,
    write: bool,
) -> tuple[PodShell, KeptRun, list[KeptRun]]:
    """A shell for the chosen run, that run, and all the runs that have the job's name."""
    if isinstance(job, str):
        if not _NAME.fullmatch(job):  # It becomes part of a pattern of paths.
            raise JobNotFound(f"{job!r} is not the name of a job")
        with suppress(NotFound):
            job = as_job(await client.get(GPUJOBS, job, namespace=namespace))
    stored = job if isinstance(job, GpuJob) else None
    name = job if isinstance(job, str) else job.name
    if stored and not run:
        if not (folder := folder_of(stored)):
            how = "--outputs CLAIM, or --code without --no-outputs"
            raise NoOutputs(f"{name} keeps no outputs; that takes {how}")
        claim, run = folder.claim, folder.path.rpartition("/")[2]

    async def shell_on(claim: str, user: tuple[int, int] | None) -> PodShell:
        opening = open_claim(client, namespace, claim, write=write, user=user, job=stored)
        return await stack.enter_async_context(opening)

    found = []
    for each in await _claims(client, namespace, claim):
        found += await _find(await shell_on(each, None), each, name)
    # A purge also takes a job whose last run never began, but an earlier one did.
    same = _job_id if write else str
    candidates = [each for each in found if not run or same(each.run.run) == same(run)]
    if not candidates:
        raise _nothing_kept(name, namespace, stored, run, claim)
    chosen = max(candidates, key=lambda each: each.run.started)
    shell = (
        await shell_on(chosen.run.claim, chosen.needs_user) if chosen.needs_user else chosen.shell
    )
    return shell, chosen.run, [each.run for each in found]


def _nothing_kept(
    name: str, namespace: str, stored: GpuJob | None, run: str | None, claim: str | None
) -> JobError:
    if stored and (folder := folder_of(stored)) and folder.path.endswith(f"/{run}"):
        return NoOutputs(f"{name} has no outputs on the claim {claim}: no pod of this run began")
    if run:
        return NoOutputs(f"{name} has no run {run}; `gpujob outputs` lists the runs")
    return JobNotFound(
        f"there is no job {name} in the namespace {namespace}, and no outputs of one"
    )


async def _find(shell: PodShell, claim: str, job: str | None) -> list[_Found]:
    """The claim's runs of jobs of this name, or of all jobs."""
    answer = await shell.ask(_RUNS, job or "*")
    found = []
    for second, fraction, uid, gid, readable, name, run in _RUN.findall(answer):
        started = datetime.fromtimestamp(float(second + fraction), UTC)
        owner = None if readable == "yes" else (int(uid), int(gid))
        found.append(_Found(KeptRun(name, run, claim, started), shell, owner))
    return found


async def _claims(client: Client, namespace: str, only: str | None) -> list[str]:
    """The claims that may hold outputs, or of those `only` one."""
    claims = [await read_claim(client, namespace, only)] if only else []
    claims = claims or (await client.list(VOLUME_CLAIMS, namespace=namespace)).items
    # A claim with no volume is empty, and a pod that mounted it might have a disk made.
    used = [claim for claim in claims if claim["spec"].get("volumeName")]
    known = [claim for claim in used if only or is_for_outputs(claim)]
    # The local cluster makes its claims anew at each start, without labels, from their folders.
    if known != claims and await is_local_cluster(client):
        known = claims
    return [c["metadata"]["name"] for c in known if "deletionTimestamp" not in c["metadata"]]


def _job_id(run: str) -> str:
    return run.partition("-")[0]


async def _wait_until_pods_end(client: Client, job: Target) -> None:
    """Wait for a deleted job's pods, which may still save, until their grace period is over."""

    def may_write(metadata: Object) -> bool:
        owners = [owner["uid"] for owner in metadata.get("ownerReferences", ())]
        end = metadata.get("deletionTimestamp")
        is_overdue = end and datetime.fromisoformat(end) < datetime.now(UTC)
        return bool(owners and (not job.uid or job.uid in owners) and not is_overdue)

    selector = f"{JOB_LABEL}={job.name}"
    while True:
        pods = await client.list(
            PODS, namespace=job.namespace, label_selector=selector, field_selector=UNFINISHED_PODS
        )
        if not any(may_write(pod["metadata"]) for pod in pods.items):
            return
        await asyncio.sleep(_POLL_SECONDS)
