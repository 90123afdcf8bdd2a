"""Notices that one of a job's side objects was deleted, without watching their kinds.

Watching would mean the right to read every Secret, and polling would cost an idle job requests. So
each job has one empty ConfigMap that all its side objects own. When one of those goes, the garbage
collector takes its reference off the ConfigMap, or deletes that too, and a watch sees it.
"""

from collections.abc import Iterable, Sequence

import msgspec

from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import FIELD_MANAGER, GROUP, JOB_LABEL
from gpujob.api.types.resource import Metadata
from gpujob.controller.writes import Written
from gpujob.kube import CONFIG_MAPS, Client
from gpujob.runtime import Informer, Key, Watcher

_OWNERS_LABEL = f"{GROUP}/owners"


class Sentinel(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    resource_version: str
    job: str
    is_intact: bool


class _ConfigMap(msgspec.Struct):
    metadata: Metadata


def informer(client: Client, namespace: str | None) -> Informer[Sentinel]:
    return Informer(
        Watcher(client, CONFIG_MAPS, _read, namespace=namespace, label_selector=_OWNERS_LABEL)
    )


def job_of(sentinel: Sentinel) -> Iterable[Key]:
    return [Key(sentinel.namespace, sentinel.job)]


def is_intact(sentinels: Informer[Sentinel], job: Job) -> bool:
    """Whether the job's sentinel exists and still has all its owners."""
    sentinel = sentinels.store.get(Key(job.namespace, _name(job)))
    return sentinel is not None and sentinel.is_intact


async def post(client: Client, job: Job, owners: Sequence[Object]) -> None:
    """Write the job's sentinel, owned by these side objects as they are stored."""
    references = [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
        | {field: owner["metadata"][field] for field in ("name", "uid")}
        for owner in owners
    ]
    metadata = {
        "name": _name(job),
        "namespace": job.namespace,
        "labels": {JOB_LABEL: job.name, _OWNERS_LABEL: str(len(owners))},
        "ownerReferences": references,
    }
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    await client.apply(CONFIG_MAPS, body, field_manager=FIELD_MANAGER, force=True, into=Written)


def _name(job: Job) -> str:
    return f"{job.name}-sentinel-{fingerprint(job.uid)}"


def _read(data: msgspec.Raw) -> Sentinel:
    found = msgspec.json.decode(data, type=_ConfigMap).metadata
    intact = found.labels[_OWNERS_LABEL] == str(len(found.owner_references))
    identity = (found.namespace, found.name, found.uid, found.resource_version)
    return Sentinel(*identity, found.labels.get(JOB_LABEL, ""), intact)
