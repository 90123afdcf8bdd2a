"""Bounds a namespace's snapshots in total.

They are kept in etcd, whose quota is 2 GiB by default. Past it, the whole cluster refuses writes.
"""

from collections import defaultdict

from msgspec import Struct

from gpujob.api.types.status import Phase
from gpujob.api.types.uploads import PART_BYTES, Code
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import GPUJOBS

MAX_TOTAL = 256 << 20
_MOST_SNAPSHOTS_NAMED, _MOST_JOBS_NAMED = 10, 5
_FINAL = [phase for phase in Phase if phase.is_final]


class _Metadata(Struct):
    name: str


class _Spec(Struct):
    code: Code | None = None


class _Status(Struct, frozen=True):
    phase: str = ""


class _Job(Struct):
    """The little that counts of a job, since a namespace may have thousands."""

    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


async def require_room(client: Client, namespace: str, secret: str, size: int) -> None:
    """Raise `JobError` if this new snapshot would pass the bound, and name the jobs to delete.

    It goes by the jobs, which whoever submits one may list, unlike Secrets. A new job is stored
    before its snapshot, so two submissions at once count each other.
    """
    users: dict[Code, list[_Job]] = defaultdict(list)
    for job in (await client.list(GPUJOBS, namespace=namespace, into=_Job)).items:
        if job.spec.code and job.spec.code.secret != secret:
            users[job.spec.code].append(job)
    held = sum(map(_size, users))
    if held + size <= MAX_TOTAL:
        return

    def is_in_use(code: Code) -> bool:
        return not all(job.status.phase in _FINAL for job in users[code])

    rows = []
    for code in sorted(users, key=lambda c: (is_in_use(c), -_size(c)))[:_MOST_SNAPSHOTS_NAMED]:
        names = [job.metadata.name for job in users[code]]
        more = f" and {len(names) - _MOST_JOBS_NAMED:,} more" * (len(names) > _MOST_JOBS_NAMED)
        state = "not finished" if is_in_use(code) else "finished"
        rows.append(
            f"{_mib(_size(code)):>10}  {' '.join(names[:_MOST_JOBS_NAMED])}{more} ({state})"
        )
    fault = (
        f"the jobs in the namespace {namespace} hold {_mib(held)} of code, and {_mib(size)} more "
        f"would pass the limit of {_mib(MAX_TOTAL)}. A snapshot goes with the last of its jobs:"
    )
    advice = f"Delete some with `gpujob delete -n {namespace} JOB...`, and give new ones a --ttl."
    raise JobError("\n".join([fault, *rows, advice]))


def _size(code: Code) -> int:
    """A snapshot's bytes. Where an earlier release stored no size, only its full parts count."""
    return code.size or (code.parts - 1) * PART_BYTES


def _mib(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"
