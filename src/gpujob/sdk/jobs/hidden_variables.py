"""Warns of variables from `envFrom` that gpujob's own would hide.

Kubernetes lets `env` win over `envFrom`, and gpujob sets its variables in `env`. Only the cluster
knows which names a ConfigMap or Secret holds, so this cannot be found out by validation.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import CONFIG_MAPS, SECRETS, Client, KubeError
from gpujob.manifests import JobManifests
from gpujob.sdk.warn import warn

_SOURCES = {"configMapRef": CONFIG_MAPS, "secretRef": SECRETS}


async def warn_of_hidden_variables(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Each source is read once, and one that is missing or may not be read is passed over."""
    keys: dict[tuple[str, str, str], list[str]] = {}
    said: set[str] = set()
    for job in jobs:
        for source, ours in _sources(job):
            for field, resource in _SOURCES.items():
                if not (name := source.get(field, {}).get("name")):
                    continue
                if (place := (job.namespace, field, name)) not in keys:
                    keys[place] = []
                    with suppress(KubeError):
                        found = await client.get(resource, name, namespace=job.namespace)
                        keys[place] += found.get("data") or ()
                hidden = sorted(ours & {source.get("prefix", "") + key for key in keys[place]})
                text = (
                    f"{', '.join(hidden)} in {resource.kind} {name} has no effect, since envFrom "
                    "cannot replace one of gpujob's variables; name it in env, with valueFrom"
                )
                if hidden and text not in said:
                    said.add(text)
                    warn(text)


def _sources(job: GpuJob) -> Iterator[tuple[Object, set[str]]]:
    """Each entry of `envFrom`, with the names that gpujob adds to that container's `env`."""
    for task in Job(job).tasks.values():
        written = {c["name"]: c for c in task.template["spec"]["containers"] if c.get("envFrom")}
        pod = JobManifests(job).draft(task.name, 0) if written and task.replicas else None
        for container in pod.containers if pod else ():
            if own := written.get(container["name"]):
                ours = _names(container) - _names(own)
                yield from ((source, ours) for source in own["envFrom"])


def _names(container: Object) -> set[str]:
    return {entry["name"] for entry in container.get("env", ())}
