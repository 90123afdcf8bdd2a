"""Keeps a snapshot and secret values from `gpujob.job` until `submit`.

A job is plain data that gets copied, printed and stored, so it holds only their names.
"""

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import VARIABLES_PREFIX, Code
from gpujob.sdk.arguments import checked
from gpujob.sdk.warn import warn

if TYPE_CHECKING:
    from gpujob.sdk.define.code.snapshot import Snapshot

snapshots: "WeakKeyDictionary[Code, Snapshot]" = WeakKeyDictionary()
"""Each lasts as long as a job has its key, so a notebook does not keep every edit."""
variables: dict[str, dict[str, bytes]] = {}
"""By the name of their Secret."""


def stage_code(folder: str | os.PathLike[str]) -> Code:
    """The job must hold this very object, and not an equal one."""
    from gpujob.sdk.define.code.snapshot import pack  # Only this needs tarfile and pathspec.

    snapshot = pack(folder)
    for text in snapshot.warnings:
        warn(f"code: {text}")
    code = snapshot.code
    snapshots[code] = snapshot
    return next(key for key in snapshots if key == code)


@checked
def snapshot_of(job: GpuJob) -> "Snapshot | None":
    """What `gpujob.job` packed for this job: its `folder`, `files` and `size`."""
    return snapshots.get(job.spec.code) if job.spec.code else None


def stage_variables(wanted: Sequence[str] | Mapping[str, str]) -> list[Object]:
    """A container's `env` for these variables: of this process, or with the values given."""
    values = {}
    for name in wanted:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            # Not quoted: it may be a value, as after --secret-env $HF_TOKEN.
            raise _refusal("give only a variable's name, such as HF_TOKEN, and export its value")
        value = wanted[name] if isinstance(wanted, Mapping) else os.environ.get(name)
        if value is None:
            shown = name if name.isupper() else "one of the variables"  # Likewise.
            raise _refusal(f"{shown} is not set here; give its name, and export its value")
        values[name] = os.fsencode(value)
    # Random, because a hash would let anyone who can read the job test guesses.
    secret = f"{VARIABLES_PREFIX}{secrets.token_hex(8)}"
    if values:
        variables[secret] = values
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
        for name in values
    ]


def _refusal(message: str) -> InvalidJob:
    return InvalidJob(Mistake(("secret_env",), message))
