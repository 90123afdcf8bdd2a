"""Lets a job carry its code and its secret values from `gpujob.job` to `submit`.

The fields of a job hold only the names of Secrets, since a job gets printed and stored. What goes
into those Secrets rides on the objects that name them: on `spec.code`, and on the entries of `env`.
They compare, print and encode like their plain counterparts, and last through any copy of the job.
"""

import os
import re
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import VARIABLES_PREFIX, Code, secret_of_variable
from gpujob.sdk.arguments import checked
from gpujob.sdk.warn import warn

if TYPE_CHECKING:
    from gpujob.sdk.define.code.snapshot import Snapshot

MAX_VARIABLE = (128 << 10) - 2  # Linux starts no program with a longer name and value.
_SECRET_BYTES = 1 << 20


class _PackedCode(Code, frozen=True, dict=True):
    """`spec.code` with its snapshot, which is no field and so is never encoded."""

    @classmethod
    def of(cls, snapshot: "Snapshot") -> Self:
        code = cls(*astuple(snapshot.code))
        vars(code)["snapshot"] = snapshot
        return code

    @property
    def snapshot(self) -> "Snapshot":
        found: Snapshot = vars(self)["snapshot"]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.snapshot,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and astuple(self) == astuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(Code(*astuple(self)))

    def __repr__(self) -> str:
        return repr(Code(*astuple(self)))


class _SecretVariable(dict[str, Any]):
    """An entry of `env` with all the values of the Secret that it reads."""

    __slots__ = ("data",)
    data: Mapping[str, bytes]

    @classmethod
    def of(cls, entry: Object, data: Mapping[str, bytes]) -> Self:
        variable = cls(entry)
        variable.data = data
        return variable


@dataclass(frozen=True, repr=False)
class Staged:
    """What some jobs carry, by the name of the Secret that it is to be stored in."""

    snapshots: dict[str, "Snapshot"] = field(default_factory=dict)
    variables: dict[str, Mapping[str, bytes]] = field(default_factory=dict)

    @classmethod
    def of(cls, *sources: object) -> Self:
        """Searches jobs, or any mappings and lists that hold parts of jobs."""
        staged = cls()
        for found in _carriers(sources):
            if isinstance(found, _PackedCode):
                staged.snapshots[found.secret] = found.snapshot
            elif name := secret_of_variable(found):
                staged.variables[name] = found.data
        return staged


def stage_code(folder: str | os.PathLike[str], keep_home: Collection[str] = ()) -> Code:
    """Pack the folder, and return the value for `spec.code` that carries it.

    Files with a name in `keep_home` count as credentials, in any subfolder.
    """
    from gpujob.sdk.define.code.snapshot import pack  # Only this needs tarfile and git's rules.

    snapshot = pack(folder, keep_home)
    for text in snapshot.warnings:
        warn(f"code: {text}")
    return _PackedCode.of(snapshot)


@checked
def snapshot_of(job: GpuJob) -> "Snapshot | None":
    """What `gpujob.job` packed for this job: its `folder`, `files` and `size`."""
    return job.spec.code.snapshot if isinstance(job.spec.code, _PackedCode) else None


def stage_variables(wanted: Sequence[str] | Mapping[str, str]) -> list[Object]:
    """Entries of `env` that carry these variables: of this process, or with the values given."""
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
        if "\0" in value or len(name) + len(values[name]) > MAX_VARIABLE:
            raise _refusal(f"{name} has a NUL or is over 128 KiB, and no variable can hold that")
    if sum(map(len, values.values())) > _SECRET_BYTES:
        raise _refusal("the values take more than the 1 MiB that a Secret holds")
    # Random, because a hash would let anyone who can read the job test guesses.
    secret = f"{VARIABLES_PREFIX}{secrets.token_hex(8)}"
    sources = {name: {"secretKeyRef": {"name": secret, "key": name}} for name in values}
    return [_SecretVariable.of({"name": n, "valueFrom": s}, values) for n, s in sources.items()]


def restore(job: GpuJob, *sources: object) -> GpuJob:
    """The job, carrying whatever it names of what `sources` carry.

    For a job that was built from them through JSON, which keeps only the names.
    """
    staged, spec = Staged.of(*sources), job.spec
    if spec.code and (snapshot := staged.snapshots.get(spec.code.secret)):
        spec = replace(spec, code=_PackedCode.of(snapshot))

    def restored(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(restored, value))
        if not isinstance(value, dict):
            return value
        if data := staged.variables.get(secret_of_variable(value) or ""):
            return _SecretVariable.of(value, data)
        return {key: restored(inner) for key, inner in value.items()}

    tasks = tuple(replace(task, template=restored(task.template)) for task in spec.tasks)
    return replace(job, spec=replace(spec, env=restored(spec.env), tasks=tasks))


def _carriers(value: object) -> Iterator[_PackedCode | _SecretVariable]:
    if isinstance(value, _PackedCode | _SecretVariable):
        yield value
    elif isinstance(value, Struct):
        yield from _carriers(astuple(value))
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _carriers(inner)


def _refusal(message: str) -> InvalidJob:
    return InvalidJob(Mistake(("secret_env",), message))
