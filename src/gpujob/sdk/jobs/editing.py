"""Changes a stored job without losing anyone else's change."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass

import msgspec

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import ApiError, Client, Conflict, NotFound, Unreachable
from gpujob.runtime.backoff import Backoff
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.actions import RequestPending
from gpujob.sdk.jobs.reading import (
    GPUJOBS,
    Target,
    as_job,
    is_unserved,
    not_installed,
    read_document,
)
from gpujob.sdk.jobs.upload_secrets import upload_names
from gpujob.sdk.jobs.uploading import Uploader
from gpujob.sdk.tasks import to_the_end

FIELD_MANAGER = "gpujob"

# How often each is tried. A job whose pods are starting gets a new status several times a second.
_TRIES = {Conflict: 30, RequestPending: 12, Unreachable: 3}
_LONGEST_PAUSE_SECONDS = 0.5

Edit = Callable[[GpuJob, Object], None]
"""Judges the job, and changes its spec in place."""
Guard = Callable[[GpuJob, GpuJob], Awaitable[None]]
"""Gets the job before and after a change that is about to be stored, and raises to prevent it."""


async def edit_spec(
    client: Client, target: Target, edit: Edit, *, repeatable: bool, check: Guard | None = None
) -> Object:
    """Change a job's spec, and with it the Secrets that hold its code and variables.

    After a lost reply the change may have been stored, so only a `repeatable` edit is sent again.
    """
    async with Uploader(client, Staged()) as uploader:
        return await Editor(client, uploader, repeatable, check).apply(target, edit)


@dataclass(frozen=True)
class Editor:
    client: Client
    uploader: Uploader | None
    """With none, it is a dry run."""
    repeatable: bool = False
    check: Guard | None = None

    async def apply(self, target: Target, edit: Edit, metadata: Object | None = None) -> Object:
        """Patch the version that `edit` saw, and start again if there is a newer one.

        `metadata` is a merge patch that goes into the same write.
        """
        tries = {k: n for k, n in _TRIES.items() if self.repeatable or k is not Unreachable}
        backoff, check = Backoff(), self.check
        while True:
            document = await read_document(self.client, target)
            target = Target(target.namespace, target.name, document["metadata"]["uid"])
            try:
                old, spec = as_job(document), deepcopy(document["spec"])
                edit(old, spec)
                if spec == document["spec"]:
                    return document
                if new := _as_valid_job(document | {"spec": spec}):
                    if check:
                        await check(old, new)
                    if self.uploader:
                        await self.uploader.prepare([(old, new)], Staged.of(spec))
                check = None  # It is slow, and a busy job would conflict with it every time.
                version = {"resourceVersion": old.resource_version}
                changes = _difference(document["spec"], spec)
                patch = {"metadata": (metadata or {}) | version, "spec": changes}
                return await to_the_end(self._patch(target, patch))
            except (Conflict, RequestPending, Unreachable) as error:
                tries[type(error)] = tries.get(type(error), 0) - 1
                if tries[type(error)] <= 0:
                    raise
            await asyncio.sleep(min(backoff.next_delay(), _LONGEST_PAUSE_SECONDS))

    async def _patch(self, target: Target, patch: Object) -> Object:
        try:
            with naming_unknown_fields():
                return await self.client.patch(
                    GPUJOBS,
                    target.name,
                    patch,
                    namespace=target.namespace,
                    field_manager=FIELD_MANAGER,
                    dry_run=not self.uploader,
                    strict=True,
                )
        except NotFound:
            raise target.missing() from None


@contextmanager
def naming_unknown_fields() -> Iterator[None]:
    """Turn the server's refusal of a strict write into a `JobError` that names the fields."""
    try:
        yield
    except ApiError as error:
        _, is_strict, reasons = error.message.rpartition("strict decoding error: ")
        if is_strict and (fields := re.findall(r'unknown field "([^"]+)"', reasons)):
            raise JobError(
                f"the cluster does not know {', '.join(fields)}, and would drop it; "
                "if its CRD is older than this program, run `gpujob install`"
            ) from None
        raise


def _as_valid_job(document: Object) -> GpuJob | None:
    """Decode an edited job, or return None if it is broken. The API server will say why."""
    with suppress(msgspec.ValidationError, LookupError, TypeError, AttributeError):
        job = msgspec.json.decode(msgspec.json.encode(document), type=GpuJob)
        upload_names(job)  # It reads the pod templates, which decoding does not check.
        return job
    return None


def _difference(old: Object, new: Object) -> Object:
    """A JSON merge patch."""
    patch: Object = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if value != old[key]:
                patch[key] = _difference(old[key], value)
        elif key not in old or value != old[key]:
            patch[key] = value
    return patch


async def delete_job(client: Client, target: Target) -> None:
    try:
        await client.delete(
            GPUJOBS, target.name, namespace=target.namespace, uid=target.uid or None
        )
    except NotFound as error:
        raise (not_installed() if is_unserved(error) else target.missing()) from None
    except Conflict:
        raise target.missing() from None
