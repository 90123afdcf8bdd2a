"""Jobs, statuses and pods as plain values."""

from datetime import UTC, datetime, timedelta

import msgspec

from gpujob import gang
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.types.resource import GpuJob, OwnerReference
from gpujob.api.types.status import Phase, Status, TaskStatus
from gpujob.api.validation.document import parse_job
from gpujob.gang.choice import Choice
from gpujob.gang.give_back import Pace
from gpujob.manifests import JobManifests
from tests.support.specs import job_document

START = datetime(2030, 1, 1, tzinfo=UTC)
PACE = Pace(*(timedelta(seconds=s) for s in (3, 20, 600)))
OWNER = OwnerReference(api_version="gpucloud.dev/v1", kind="GpuJob", name="job", uid="job-uid")
RACK = {"schedulingConstraints": {"topology": [{"key": "example.com/rack"}]}}
ALL = {"disruptionMode": {"all": {}}}
SHARED = {"name": "link", "resourceClaimName": "fabric"}
TEMPLATED = {"name": "domain", "resourceClaimTemplateName": "domains"}
AFTER_WORKERS = {"name": ["worker"]}


def at(seconds):
    return START + timedelta(seconds=seconds)


def gang_of(count=None, **fields):
    return {"schedulingPolicy": {"gang": ({"minCount": count} if count else {}) | fields}}


def make_job(spec, name="job", status=None, born=0, **metadata):
    parse_job(job_document(spec, name))  # Only jobs that the API server would take.
    identity = {"namespace": "ns", "uid": f"{name}-uid", "creationTimestamp": at(born)}
    stored = msgspec.convert(job_document(spec, name, **identity | metadata), GpuJob)
    return Job(msgspec.structs.replace(stored, status=status))


def make_status(*tasks, **fields):
    """Each task is its name, its replicas and how many of those have succeeded."""
    counts = tuple(
        TaskStatus(name, replicas, 0, 0, done, 0, created_indexes=f"0-{replicas - 1}")
        for name, replicas, done in tasks
    )
    return msgspec.structs.replace(Status(Phase.PENDING, 0, 0, 0, 0, 1, tasks=counts), **fields)


def make_pod(index=0, node="", *, task="worker", attempt=0, created=0, **fields):
    unplaced = None if node else PodReason("Unschedulable", "no room")
    return Pod(
        namespace="ns",
        name=f"job-{task}-{index}",
        uid=f"{task}-{index}-{attempt}",
        owner=OWNER,
        task=task,
        index=index,
        attempt=attempt,
        node=node,
        created=at(created),
        **{"unplaced": unplaced} | fields,
    )


def choice_of(name, variant=0):
    backend = gang.BACKENDS[name]
    return Choice(backend, backend.kinds[variant])


def arrange(name, job, variant=0, **scene):
    return choice_of(name, variant).arrange(job, gang.GroupState(**scene))


def member(job, arrangement, task="worker", index=0, attempt=0):
    """The manifest of a pod that has joined."""
    manifests = JobManifests(job.stored)
    pod = manifests.draft(task, index, attempt)
    arrangement.join(pod)
    return manifests.manifest(pod)
