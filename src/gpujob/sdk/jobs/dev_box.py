"""Starts a job to work in, or rejoins, wakes or changes the one that exists."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from gpujob.api.facts.idleness import idle_seconds
from gpujob.api.facts.outputs import OUTPUTS_IN_POD, claim_of
from gpujob.api.facts.phases import ABORTED_PHASES, coming_phase
from gpujob.api.model import Object
from gpujob.api.printable import printable
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import Dev, secret_of_variable
from gpujob.gang.admission.kueue.names import QUEUE_LABEL
from gpujob.kube import SECRETS, Client, NotFound
from gpujob.sdk.define import options
from gpujob.sdk.define.build import LOCAL_IMAGE, env_files_of
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import ActionRefused, JobError, JobExists, JobNotFound
from gpujob.sdk.jobs import actions
from gpujob.sdk.jobs.editing import edit_spec
from gpujob.sdk.jobs.provenance import current_user
from gpujob.sdk.jobs.reading import Target, as_job, read_document
from gpujob.sdk.jobs.submitting import Submitter
from gpujob.sdk.outputs.place import is_local_cluster
from gpujob.sdk.warn import warn

_COMMAND = ["sh", "-c", "trap 'exit 143' TERM; while :; do sleep 3600 & wait; done"]
_IDLE_TIMEOUT = "2h"
_LONGEST_NAME = 40  # Leaves room for the names of the job's pods and other objects.
# The controller reads these as they are now, so a running box takes them with no restart.
_LIVE_FIELDS = (
    "idleTimeout",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
    "maxRetry",
    "notify",
)


async def join(
    client: Client, namespace: str, arguments: Object, *, replace: bool, dry_run: bool
) -> GpuJob:
    """Start the box that the arguments describe, or rejoin, wake or replace the one of its name."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    refused = (option.name for option in options.job_options() if not option.goes_with_dev)
    for name in filter(arguments.get, refused):
        raise JobError(f"{name} is about a job's command, and that of a dev box only waits")
    folder = Path(arguments["code"]).expanduser().resolve() if arguments.get("code") else None  # noqa: ASYNC240
    target = Target(namespace, arguments.setdefault("name", _default_name(folder or Path.cwd())))
    try:
        old = as_job(await read_document(client, target))
    except JobNotFound:
        new = _described(None, folder, arguments)
        if dry_run:
            return new
        if new.spec.image == LOCAL_IMAGE and not await is_local_cluster(client):
            raise JobError(
                f"there is no dev box {target.name}; to start one, give --image"
            ) from None
        with suppress(JobExists):  # Another terminal has just started it.
            return await _submit(client, namespace, new, replace=False)
        old = as_job(await read_document(client, target))
    folder = folder or folder_to_sync(old, None)
    if not replace:
        _check_folder(old, folder)
    new = _described(old, folder, arguments)
    return new if dry_run else await _rejoin(client, old, new, replace=replace)


def folder_to_sync(job: GpuJob, folder: str | os.PathLike[str] | None) -> Path | None:
    """The folder that was named, or else the current one if the box was started from it.

    Whoever can edit the job chooses `spec.dev.folder`, so that alone never has a folder sent.
    """
    if folder is None:
        return Path.cwd() if _dev_of(job).folder == _shown(Path.cwd()) else None
    if job.spec.dev and not job.spec.code:
        raise JobError(f"{job.name} was started with no code, and so takes no folder")
    _check_folder(job, path := Path(folder).expanduser().resolve())
    return path


def _dev_of(job: GpuJob) -> Dev:
    if not job.spec.dev:
        raise JobError(f"the job {job.name} is no dev box; give the box another --name")
    return job.spec.dev


def _check_folder(job: GpuJob, folder: Path | None) -> None:
    """Refuse a folder other than the box's, as two checkouts would delete each other's files."""
    own = _dev_of(job).folder
    if folder and own not in ("", _shown(folder)):
        raise ActionRefused(
            printable(f"{job.name} is kept in step with another folder, {own}; ")
            + "give this one a box of its own with --name, or add --replace to take that one over"
        )


def _described(old: GpuJob | None, folder: Path | None, arguments: Object) -> GpuJob:
    """The box that the arguments ask for. What they leave out stays as it is in the old one."""
    now = datetime.now(UTC).isoformat()
    dev = {"folder": _shown(folder), "packedAt": now} if folder else old.spec.dev if old else {}
    arguments = arguments | ({"code": folder} if folder else {})
    if old:
        return options.job(like=old, dev=dev, **arguments)
    defaults: Object = {"idle_timeout": _IDLE_TIMEOUT}
    if arguments.get("no_outputs"):
        defaults["idle_timeout"] = "0s"
        warn("with --no-outputs, what you change in the box goes with its pod")
    elif not arguments.get("code"):
        defaults["workdir"] = OUTPUTS_IN_POD
    return options.job(_COMMAND, dev=dev, **defaults | arguments)


async def _submit(client: Client, namespace: str, job: GpuJob, *, replace: bool) -> GpuJob:
    outputs = job.spec.outputs
    if job.spec.code and outputs and outputs.disabled and job.spec.total_replicas > 1:
        raise JobError("the pods of a dev box share its folder, which --no-outputs would prevent")
    [stored] = await Submitter(client, namespace, replace).submit_all([job], None)
    return stored


async def _rejoin(client: Client, old: GpuJob, new: GpuJob, *, replace: bool) -> GpuJob:
    phase = coming_phase(old)
    is_asleep = phase in ABORTED_PHASES
    flags = await _flags_that_need_new_pods(client, old, new)
    if flags and phase.is_active and not replace:
        raise ActionRefused(
            f"{old.name} was started with another {', '.join(flags)}. Leave that out to rejoin it, "
            "or add --replace, which ends its processes and starts it anew"
            + (" with the same folder" if claim_of(old) else "")
        )
    # `setup` runs before this client can reach the pod, and must find the files as they are now.
    needs_code = is_asleep and new.spec.setup and new.spec.code != old.spec.code
    if replace or flags or needs_code or not (phase.is_active or is_asleep):
        return await _submit(client, old.namespace, new, replace=True)
    wanted, wake = _document(new)["spec"], actions.Requester(Action.RESUME_JOB)

    def edit(job: GpuJob, spec: Object) -> None:
        spec.update({field: wanted[field] for field in _LIVE_FIELDS if field in wanted})
        if coming_phase(job) in ABORTED_PHASES:
            wake(job, spec)

    return as_job(await edit_spec(client, Target.of(old, old.namespace), edit, repeatable=True))


async def _flags_that_need_new_pods(client: Client, old: GpuJob, new: GpuJob) -> list[str]:
    before, after = [await _comparable(client, job) for job in (old, new)]
    flags = {
        option.field: f"--{option.flag}"
        for option in reversed(options.job_options())  # Of several for one field, the first.
        if option.path[1] not in _LIVE_FIELDS
        and _at(before, option.path) != _at(after, option.path)
    }
    if "spec.env" in flags or env_files_of(old) != env_files_of(new):
        flags["spec.env"] = "--env, --secret-env or --env-file"
    if idle_seconds(new.spec) and not idle_seconds(old.spec):  # Its pods keep no watch.
        flags["spec.idleTimeout"] = "--idle-timeout"
    # In Python, any field of the spec can be an argument.
    others = {f"spec.{field}" for field in (*before["spec"], *after["spec"])}
    others -= {f"spec.{field}" for field in _LIVE_FIELDS}
    for field in others - {".".join(flagged.split(".")[:2]) for flagged in flags}:
        if _at(before, field.split(".")) != _at(after, field.split(".")):
            flags[field] = field
    return sorted(flags.values())


async def _comparable(client: Client, job: GpuJob) -> Object:
    """The job without what differs between two submissions of the same flags."""
    document, staged = _document(job), Staged.of(job).variables
    spec, labels = document["spec"], document["metadata"].setdefault("labels", {})
    for field in "suspend", "request", "run":
        spec.pop(field, None)
    spec["code"], spec["dev"] = bool(job.spec.code), None
    spec["queue"] = spec.get("queue") or labels.get(QUEUE_LABEL)  # Submission may move it there.
    labels.pop(QUEUE_LABEL, None)
    for variable in spec.get("env", ()):
        if secret := secret_of_variable(variable):  # Its name is random.
            values = staged.get(secret) or await _stored_values(client, job, secret)
            variable["valueFrom"] = values.get(variable["name"])
    return document


async def _stored_values(client: Client, job: GpuJob, secret: str) -> dict[str, bytes]:
    with suppress(NotFound):
        stored = await client.get(SECRETS, secret, namespace=job.namespace)
        return {name: base64.b64decode(text) for name, text in stored.get("data", {}).items()}
    return {}


def _document(job: GpuJob) -> Object:
    return msgspec.json.decode(msgspec.json.encode(job), type=Object)


def _at(document: Any, path: Sequence[str]) -> object:
    for step in path:
        document = (document or {}).get(step)
    return document or None


def _default_name(folder: Path) -> str:
    """The same each time for one person and folder, such as `dev-ada-vision`."""
    words = re.findall("[a-z0-9]+", f"dev {current_user()} {folder.name}".lower())
    return "-".join(words)[:_LONGEST_NAME].rstrip("-")


def _shown(folder: Path) -> str:
    """The folder as `spec.dev.folder` names it: its path and its inode.

    The inode tells it from the same path on another machine, where a host name may change.
    """
    with suppress(OSError):  # Packing it will say why.
        return printable(f"{folder} (inode {folder.stat().st_ino})")
    return printable(str(folder))
