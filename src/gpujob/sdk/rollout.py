"""Follows the controller's Deployment on a stock image, whose pods can fail to install it."""

import asyncio
import time
from contextlib import suppress

from gpujob.api.model import Object
from gpujob.api.printable import printable
from gpujob.install.stock_image import LABEL
from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, Client, NotFound, Resource
from gpujob.kube.resources import DEPLOYMENTS
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.errors import JobError, WaitTimeout
from gpujob.sdk.warn import warn

_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
_REVISION = "deployment.kubernetes.io/revision"
_PATIENCE_SECONDS = 600  # As long as Kubernetes gives a Deployment. A node may have to come first.
_UNNOTICED_SECONDS = 15
_POLL_SECONDS = 0.5
_CANNOT_PULL = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_USE_AN_IMAGE = "or build an image and pass it with --image, which needs no index"


class Rollout:
    def __init__(self, client: Client, deployment: Object) -> None:
        self._client = client
        self._deployment = deployment
        self._namespace = deployment["metadata"]["namespace"]
        labels = deployment["spec"]["selector"]["matchLabels"]
        self._selector = ",".join(f"{key}={value}" for key, value in labels.items())

    async def delete_failed_pods(self) -> None:
        """Have pods that failed earlier made again, so that they try now, with today's password."""
        for pod in await self._list(PODS):
            if _failure(pod):
                with suppress(NotFound):
                    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
                    await self._client.delete(PODS, name, namespace=self._namespace, uid=uid)

    async def delete_unused_objects(self) -> None:
        """Delete the ConfigMaps and Secrets of revisions that the Deployment has forgotten."""
        revisions = [self._deployment, *await self._list(_REPLICA_SETS)]
        used = str([revision["spec"]["template"] for revision in revisions])
        for kind in (CONFIG_MAPS, SECRETS):
            found = await self._client.list(
                kind, namespace=self._namespace, label_selector=LABEL, into=ObjectMetadata
            )
            for name in (each.metadata["name"] for each in found.items):
                if name not in used:
                    with suppress(NotFound):
                        await self._client.delete(kind, name, namespace=self._namespace)

    async def wait(self) -> None:
        """Return once every replica is new and ready. Raises `JobError` as soon as one fails."""
        began, name = time.monotonic(), self._deployment["metadata"]["name"]
        while (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
            found = await self._client.get(DEPLOYMENTS, name, namespace=self._namespace)
            status = found.get("status", {})
            if status.get("observedGeneration", 0) >= found["metadata"]["generation"]:
                counts = ("replicas", "updatedReplicas", "availableReplicas")
                if all(status.get(count, 0) == found["spec"]["replicas"] for count in counts):
                    return
                await self._raise_if_failed(found)
            elif waited > _UNNOTICED_SECONDS:
                warn(f"nothing in the cluster has begun to make the pods of the Deployment {name}")
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise WaitTimeout(
            f"the controller is not ready after {_PATIENCE_SECONDS // 60} minutes; see "
            f"`kubectl describe pods -n {self._namespace} -l {self._selector}`"
        )

    async def _raise_if_failed(self, deployment: Object) -> None:
        """Look at the newest revision alone. An older one may be what this one mends."""
        for revision in await self._list(_REPLICA_SETS):
            if _revision(revision) != _revision(deployment):
                continue
            for condition in revision.get("status", {}).get("conditions", ()):
                if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
                    raise JobError(
                        f"the cluster refuses the controller's pod: {condition['message']}"
                    )
            for pod in await self._list(PODS):
                owners = [owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())]
                if revision["metadata"]["uid"] in owners and (failure := _failure(pod)):
                    raise JobError(failure)

    async def _list(self, kind: Resource) -> list[Object]:
        found = await self._client.list(
            kind, namespace=self._namespace, label_selector=self._selector
        )
        return [each for each in found.items if "deletionTimestamp" not in each["metadata"]]


def _revision(found: Object) -> object:
    return found["metadata"].get("annotations", {}).get(_REVISION)


def _failure(pod: Object) -> str:
    """Why a pod does not start, and what to do about it. Empty if it has not failed."""
    status = pod.get("status", {})
    for installer in status.get("initContainerStatuses", ()):
        if (waiting := installer["state"].get("waiting", {})).get("reason") in _CANNOT_PULL:
            return (
                f"the cluster cannot pull {installer['image']}: {waiting.get('message', '')}\n"
                f"Name a copy that it can pull with --python-image, {_USE_AN_IMAGE}."
            )
        if (words := _last_words(installer)) is not None:
            what = "could not install its dependencies"
            if "(from versions: none)" in words:  # pip has found no page for a package.
                what = "reaches no package index that has its dependencies"
            return (
                f"the controller's pod {what}. pip said:\n{words}\n"
                f"Name an index with --index-url or a proxy with --proxy, {_USE_AN_IMAGE}."
            )
    for controller in status.get("containerStatuses", ()):
        if (words := _last_words(controller)) is not None:
            return f"the controller exits as it starts. It said:\n{words}"
    return ""


def _last_words(container: Object) -> str | None:
    """The end of the log of a container that has failed and does not run now, or else None."""
    state = container["state"]
    if "waiting" in state:
        state = container.get("lastState", {})
    if not (ended := state.get("terminated", {})).get("exitCode"):
        return None
    lines = (ended.get("message") or ended.get("reason", "")).splitlines()
    return "\n".join(f"  {printable(line)}" for line in lines)
