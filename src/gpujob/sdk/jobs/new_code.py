"""`restart` with new code, a new command or another `setup`: one write, which starts an attempt.

The snapshot is stored first, and the controller brings it to the pods. So a client that dies has
changed either nothing or everything.
"""

import os
from collections.abc import Sequence
from copy import deepcopy

import msgspec

from gpujob.api.facts.phases import ABORTED_PHASES, coming_phase
from gpujob.api.facts.setup import has_setup
from gpujob.api.facts.supervision import asks_for_in_place
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.sdk.define import options
from gpujob.sdk.define.code.staging import Staged, snapshot_of
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.insight import reads
from gpujob.sdk.jobs import actions, code_changes
from gpujob.sdk.jobs.editing import Editor
from gpujob.sdk.jobs.reading import Target, as_job, read_document
from gpujob.sdk.jobs.uploading import Uploader
from gpujob.sdk.warn import warn


async def restart_with(
    client: Client,
    target: Target,
    command: Sequence[str],
    code: str | os.PathLike[str] | None,
    *,
    rerun_setup: bool,
) -> GpuJob:
    document = await read_document(client, target)
    old = as_job(document)
    _check_wishes(old, has_command=bool(command), has_code=code is not None, setup=rerun_setup)
    if code is not None and not os.fspath(code):  # As from a shell's variable that is not set.
        raise ActionRefused(f"cannot restart {old.name}: name a folder for its code, such as .")
    wanted = options.job(command, like=old, code=code)
    edit = _Edit(wanted, has_command=bool(command), rerun_setup=rerun_setup)
    edit(old, spec := deepcopy(document["spec"]))
    new = as_job(document | {"spec": spec})
    remarks = []
    if snapshot := snapshot_of(wanted):
        remarks = await code_changes.check(client, old, new, snapshot)
    async with Uploader(client, Staged()) as uploader:
        await uploader.prepare([(old, new)], Staged.of(wanted))
        editor = Editor(client, uploader, repeatable=True)
        stored = as_job(await editor.apply(Target(old.namespace, old.name, old.uid), edit))
    if coming_phase(stored) in ABORTED_PHASES:
        remarks = [f"{old.name} stays stopped, and gets the change with `gpujob resume`"]
    elif why := await _why_new_pods(client, old, stored):
        remarks = [why]  # Those run `setup` anyway.
    for remark in remarks:
        warn(remark)
    return stored


class _Edit:
    """Takes the code and the command from `wanted`. Sending it again repeats nothing."""

    def __init__(self, wanted: GpuJob, *, has_command: bool, rerun_setup: bool) -> None:
        self._code = wanted.spec.code if snapshot_of(wanted) else None
        self._command = wanted.spec.command if has_command else None
        self._rerun_setup = rerun_setup
        self._setup_run: int | None = None
        self._request = actions.Requester(Action.RESTART_JOB)

    def __call__(self, job: GpuJob, spec: Object) -> None:
        phase = coming_phase(job)
        if phase.is_final and not self._request.was_sent(job):
            raise ActionRefused(
                f"cannot restart {job.name}: it has ended as {phase}, and its GPUs are free. Run "
                f"it again with `gpujob rerun {job.name} --code DIR`, where --resume keeps its "
                "outputs and --hold-on-failure 15m keeps the pods next time"
            )
        if phase not in ABORTED_PHASES:
            self._request(job, spec)
        if self._code:
            spec["code"] = msgspec.to_builtins(self._code)
        if self._command is not None and self._command != job.spec.command:
            spec.setdefault("firstCommand", [*job.spec.command])
            spec["command"] = [*self._command]
        if self._rerun_setup:
            self._setup_run = spec["setupRun"] = self._setup_run or job.spec.setup_run + 1


def _check_wishes(job: GpuJob, *, has_command: bool, has_code: bool, setup: bool) -> None:
    if job.spec.dev:
        raise ActionRefused(
            f"cannot restart {job.name} that way: it is a dev box, whose folder has your edits; "
            f"use `gpujob dev --name {job.name} --replace`"
        )
    if has_code and not job.spec.code:
        why = "it was not run with --code, so its pods have no folder for it"
    elif has_command and job.spec.tasks:
        why = "it has tasks, whose commands cannot change"
    elif setup and not has_setup(Job(job)):
        why = "it has no setup to run again"
    else:
        return
    raise ActionRefused(f"cannot restart {job.name} that way: {why}; use `gpujob rerun`")


async def _why_new_pods(client: Client, old: GpuJob, stored: GpuJob) -> str:
    """Why the restart keeps none or not all of the pods, as far as the controller has decided."""
    before = old.status
    if not asks_for_in_place(Job(stored)):
        why = "it was run with neither --restart-in-place nor --hold-on-failure"
        return f"{old.name} gets new pods, because {why}"
    status = (await reads.once_answered(client, stored)).status
    if status and status.in_place and status.in_place.fallback:
        return status.in_place.message
    is_waiting = before and before.phase is Phase.PENDING and before.waiting
    if is_waiting and before and not any(task.running for task in before.tasks):
        return f"{old.name} had not started, so its pods that wait for a node are made anew"
    return ""
