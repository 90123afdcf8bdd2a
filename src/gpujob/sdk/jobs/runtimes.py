"""Reads the runtime that a TrainJob names from the cluster, when it did not come with the job."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpujob import kube
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.convert import CannotFind, Find, find_nothing
from gpujob.convert.train_job import API_VERSION, runtime_of
from gpujob.files import Lookup

_PATIENCE_SECONDS = 10


def cluster_lookup(
    kubeconfig: str | Path | None = None, context: str | None = None, namespace: str | None = None
) -> Lookup:
    """A way to fetch what a conversion refers to, which connects only if it is used."""

    async def read(kind: str, name: str, own_namespace: str) -> Object | None:
        try:
            client = kube.connect(kubeconfig=kubeconfig, context=context)
        except kube.ConfigError as error:
            if kubeconfig or context:
                raise CannotFind(str(error)) from None
            return None
        async with client:
            return await _read(client, kind, name, own_namespace or namespace)

    def lookup(kind: str, name: str, own_namespace: str) -> Object | None:
        with ThreadPoolExecutor(1) as pool:  # The caller's thread may have a running loop.
            return pool.submit(asyncio.run, read(kind, name, own_namespace)).result()

    return lookup


async def find_for(client: kube.Client, job: object, namespace: str) -> Find:
    """What converting this job needs from the cluster. Raises `InvalidJob`."""
    if not (wanted := runtime_of(job)):
        return find_nothing
    kind, name, own_namespace = wanted
    try:
        runtime = await _read(client, kind, name, own_namespace or namespace)
    except CannotFind as error:
        raise InvalidJob(Mistake(("spec", "runtimeRef", "name"), str(error))) from None
    return lambda _kind, _name: runtime


async def _read(client: kube.Client, kind: str, name: str, namespace: str | None) -> Object | None:
    namespaced = not kind.startswith("Cluster")
    resource = kube.Resource(API_VERSION, kind, f"{kind.lower()}s", namespaced=namespaced)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await client.get(resource, name, namespace=namespace if namespaced else None)
    except kube.NotFound:
        return None
    except (kube.KubeError, TimeoutError) as error:
        raise CannotFind(f"the cluster's cannot be read: {str(error) or 'no answer'}") from None
