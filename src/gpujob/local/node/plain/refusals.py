"""What cannot run as plain processes. `run` asks before it submits, and the node for each pod."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from gpujob.api.model import InvalidJob
from gpujob.api.types.resource import GpuJob
from gpujob.local.node.objects import Pod
from gpujob.local.node.plain.mounts import check_paths
from gpujob.manifests.job_manifests import JobManifests
from gpujob.plugins.ssh_files import FOLDER as SSH_FOLDER

_ELSEWHERE = "Run it on a machine that allows user namespaces, or on a real cluster"


def why_not_job(job: GpuJob) -> str | None:
    """Say why the job cannot run as plain processes. An invalid one is left to the API server."""
    # The snapshot may not be uploaded yet, and it needs no path of the user's.
    spec = msgspec.structs.replace(job.spec, code=None)
    manifests = JobManifests(msgspec.structs.replace(job, spec=spec))
    tasks = () if manifests.mistakes else manifests.job.tasks.values()
    try:
        drafts = (manifests.draft(t.name, n) for t in tasks for n in range(min(t.replicas, 2)))
        pods = [_as_stored(draft.name, draft.spec) for draft in drafts]
    except (InvalidJob, msgspec.ValidationError):
        return None
    return why_not(pods)


def why_not(pods: Sequence[Pod]) -> str | None:
    """Say why these pods of one job cannot run, and what the user can do about it."""
    problems = (*(text for pod in pods for text in _needs_network(pod)), *check_paths(pods))
    return next(iter(problems), None)


def _needs_network(pod: Pod) -> Iterator[str]:
    for container in pod.spec.containers:
        if any(mount.mount_path == SSH_FOLDER for mount in container.volume_mounts):
            yield f"ssh and MPI need port 22 and a ~/.ssh folder of each pod's own. {_ELSEWHERE}"
        if re.search(r"\bray start\b", " ".join((*container.command, *container.args))):
            yield f"Ray needs a network of each pod's own. {_ELSEWHERE}"
    if pod.spec.host_aliases or pod.spec.dns_config.searches:
        yield (
            "hostAliases and dnsConfig need an /etc of each pod's own. "
            "Leave them out, and use addresses or full names"
        )


def _as_stored(name: str, spec: object) -> Pod:
    metadata = {"name": name, "uid": name, "resourceVersion": ""}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Pod)
