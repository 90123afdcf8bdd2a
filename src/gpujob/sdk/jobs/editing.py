"""Changes a stored job without losing anyone else's change."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy

import msgspec

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Conflict, NotFound, Unreachable
from gpujob.runtime.backoff import Backoff
from gpujob.sdk.jobs.actions import RequestPending
from gpujob.sdk.jobs.reading import GPUJOBS, Target, as_job, read_document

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
    """Patch the version that `edit` saw, and start again if there is a newer one.

    After a lost reply the patch may have been stored, so only a `repeatable` edit is sent again.
    """
    tries = {kind: n for kind, n in _TRIES.items() if repeatable or kind is not Unreachable}
    backoff = Backoff()
    while True:
        document = await read_document(client, target)
        target = Target(target.namespace, target.name, document["metadata"]["uid"])
        try:
            spec = deepcopy(document["spec"])
            edit(as_job(document), spec)
            if spec == document["spec"]:
                return document
            if check:
                with suppress(msgspec.ValidationError):  # The API server says what is wrong.
                    changed = msgspec.convert(document | {"spec": spec}, GpuJob)
                    await check(as_job(document), changed)
                check = None  # It is slow, and a busy job would conflict with it every time.
            return await _patch(client, target, document, spec)
        except (Conflict, RequestPending, Unreachable) as error:
            tries[type(error)] = tries.get(type(error), 0) - 1
            if tries[type(error)] <= 0:
                raise
        await asyncio.sleep(min(backoff.next_delay(), _LONGEST_PAUSE_SECONDS))


async def _patch(client: Client, target: Target, document: Object, spec: Object) -> Object:
    patch = {
        "metadata": {"resourceVersion": document["metadata"]["resourceVersion"]},
        "spec": _difference(document["spec"], spec),
    }
    try:
        return await client.patch(
            GPUJOBS, target.name, patch, namespace=target.namespace, field_manager=FIELD_MANAGER
        )
    except NotFound:
        raise target.missing() from None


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
