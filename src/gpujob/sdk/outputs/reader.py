"""A small pod through which a claim is read, with no GPU and no running job."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from gpujob.api.draft import literal
from gpujob.api.job import Job, main_container
from gpujob.api.model import Object
from gpujob.api.names import GROUP
from gpujob.api.pods.requests import mounted_claims
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.kube import EVENTS, PODS, Client, Forbidden, KubeError, NotFound
from gpujob.kube.resources import PLACED_PODS, VOLUME_CLAIMS
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.pod_files import PodShell
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.tasks import to_the_end

READER_LABEL = f"{GROUP}/reader"
IMAGE_VARIABLE = "GPUJOB_READER_IMAGE"

_IMAGE = "busybox:1.37"
_NOBODY = 65534
_CLAIM, _ALIVE = "/gpujob/claim", "/gpujob/reader"
_START_SECONDS, _POLL_SECONDS = 300, 0.1
_UNCLAIMED_SECONDS = 60  # For a pod to get a node, and for that node to take it up.
_SILENT_NODE_SECONDS, _MOST_SILENT_NODES = 10, 2
_ANY_TAINT = {"operator": "Exists", "effect": "NoSchedule"}
_HEARTBEAT_SECONDS = 5
_LONGEST_USE_SECONDS = 7 * 24 * 3600
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# It ends on USR1, or once half a minute has brought no heartbeat.
_SCRIPT = """
trap '' TERM; trap exit USR1; echo $$ > "$ALIVE.pid"; touch "$ALIVE"
while rm "$ALIVE" 2>/dev/null; do sleep 30 & wait; done
"""


@dataclass(frozen=True, slots=True)
class _ReaderPod(Rank):
    def __str__(self) -> str:
        return f"the claim {self.task}"


class _CannotPull(JobError):
    pass


class _Unschedulable(Exception):
    pass


class _SilentNode(Exception):
    """The node of this name has not taken the pod up. Kubernetes needs a minute to call it down."""


@asynccontextmanager
async def open_claim(
    client: Client,
    namespace: str,
    claim: str,
    *,
    write: bool = False,
    user: tuple[int, int] | None = None,
    job: GpuJob | None = None,
) -> AsyncIterator[PodShell]:
    """Inside the block, a pod has the claim as its working folder, and the shell runs there.

    The pod runs as `user`, a UID and a GID, or else as the job's user, or else as root if the
    namespace allows that. The job's image serves if the cluster cannot pull BusyBox.
    """
    like = next(iter(Job(job).tasks.values())).template if job else {}
    user = user or _user_of(like)
    await _delete_ended_readers(client, namespace)
    pod = _manifest(claim, write) | {"metadata": _metadata(namespace)}
    pod["spec"] |= await _placement(client, namespace, claim)
    created: list[Object] = []
    try:
        name = await _start_somewhere(client, pod, user, claim, like, created)
        # Deleted now with a long grace period, the pod goes by itself if this process is killed.
        await client.delete(PODS, name, namespace=namespace)
        shell = PodShell(client, namespace, _ReaderPod(claim, 0, None, name, "reader"))
        heartbeat = asyncio.create_task(_keep_alive(shell))
        try:
            yield shell
        finally:
            heartbeat.cancel()
            with suppress(JobError, KubeError, TimeoutError):  # It frees the volume sooner.
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await shell.run('kill -USR1 $(cat "$ALIVE.pid")')
    finally:
        await to_the_end(_delete(client, created))


async def read_claim(client: Client, namespace: str, name: str) -> Object:
    try:
        return await client.get(VOLUME_CLAIMS, name, namespace=namespace)
    except NotFound:
        raise JobError(f"there is no claim {name} in the namespace {namespace}") from None


def _user_of(template: Object) -> tuple[int, int] | None:
    """The UID and GID that a job's pod is told to run as, unless that is root's."""
    own = main_container(template).get("securityContext") or {}
    context = (template.get("spec", {}).get("securityContext") or {}) | own
    uid = context.get("runAsUser")
    return (uid, context.get("fsGroup", context.get("runAsGroup", 0))) if uid else None


def _metadata(namespace: str) -> Object:
    return {
        "generateName": "gpujob-reader-",
        "namespace": namespace,
        "labels": {READER_LABEL: "true", "sidecar.istio.io/inject": "false"},
    }


def _manifest(claim: str, write: bool) -> Object:
    container = {
        "name": "reader",
        "image": os.environ.get(IMAGE_VARIABLE) or _IMAGE,
        "command": ["sh", "-c", literal(_SCRIPT)],
        "workingDir": _CLAIM,
        "env": [
            {"name": "ALIVE", "value": f"{_ALIVE}/alive"},
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        # A quota may demand all four.
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
        "volumeMounts": [
            {"name": "claim", "mountPath": _CLAIM, "readOnly": not write},
            {"name": "alive", "mountPath": _ALIVE},
        ],
    }
    spec = {
        "containers": [container],
        "volumes": [
            {"name": "claim", "persistentVolumeClaim": {"claimName": claim}},
            {"name": "alive", "emptyDir": {}},
        ],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": _LONGEST_USE_SECONDS,
    }
    return {"apiVersion": "v1", "kind": "Pod", "spec": spec}


async def _placement(client: Client, namespace: str, claim: str) -> Object:
    """The fields that put the pod on the node that has the claim's volume, if only one can."""
    modes = (await read_claim(client, namespace, claim))["spec"]["accessModes"]
    if "ReadWriteMany" in modes:
        return {}
    for pod in (await client.list(PODS, namespace=namespace, field_selector=PLACED_PODS)).items:
        if claim in mounted_claims(pod["spec"]):
            if "ReadWriteOncePod" in modes:
                raise JobError(
                    f"the claim {claim} allows one pod at a time, and {pod['metadata']['name']} "
                    "has it; while a job runs, `gpujob cp` reads through the job's own pod"
                )
            return {"nodeName": pod["spec"]["nodeName"]}
    return {}


async def _start_somewhere(
    client: Client,
    pod: Object,
    user: tuple[int, int] | None,
    claim: str,
    like: Object,
    created: list[Object],
) -> str:
    """Start the pod, and make it again with what it turns out to need. `like` is the job's pod."""
    spec, silent = pod["spec"], list[str]()
    spec["tolerations"] = like.get("spec", {}).get("tolerations") or []
    while True:
        may_move = "nodeName" not in spec and len(silent) < _MOST_SILENT_NODES
        try:
            return await _start(client, pod, user, claim, created, may_move=may_move)
        except _CannotPull:
            image = main_container(like).get("image")
            if image in (None, "", main_container(pod)["image"]) or IMAGE_VARIABLE in os.environ:
                raise
            main_container(pod)["image"] = image
            spec["imagePullSecrets"] = like["spec"].get("imagePullSecrets")
        except _Unschedulable:
            # The volume may be reachable only from a tainted node, such as one with GPUs. That is
            # the last resort, since nodes that are down or cordoned are tainted too.
            spec["tolerations"] = [_ANY_TAINT]
        except _SilentNode as node:
            silent.append(str(node))
            others = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in silent]
            wish = {"weight": 100, "preference": {"matchFields": others}}
            spec["affinity"] = {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}
            }
        await _delete(client, created[-1:])


async def _start(
    client: Client,
    pod: Object,
    user: tuple[int, int] | None,
    claim: str,
    created: list[Object],
    *,
    may_move: bool,
) -> str:
    """Create the pod, note it in `created`, and return its name once it runs."""

    async def create(user: tuple[int, int]) -> None:
        main_container(pod)["securityContext"] = _security_context(*user)
        created.append(await client.create(PODS, pod))

    try:
        await to_the_end(create(user or (0, 0)))
    except KubeError:  # Pod Security and other policies each refuse root in their own way.
        if user:
            raise
        await to_the_end(create((_NOBODY, _NOBODY)))
    metadata, began = created[-1]["metadata"], time.monotonic()
    while True:
        now = await client.get(PODS, metadata["name"], namespace=metadata["namespace"])
        status, waited = now["status"], time.monotonic() - began
        state = (status.get("containerStatuses") or [{}])[0].get("state", {})
        if "running" in state:
            return str(metadata["name"])
        if state.get("waiting", {}).get("reason") in _PULL_ERRORS:
            image = main_container(pod)["image"]
            raise _CannotPull(
                f"reading the claim {claim} needs the image {image}, which the cluster cannot "
                f"pull; set {IMAGE_VARIABLE} to one with sh and tar"
            )
        reasons = {condition.get("reason") for condition in status.get("conditions", ())}
        if "Unschedulable" in reasons and _ANY_TAINT not in pod["spec"]["tolerations"]:
            raise _Unschedulable
        node, is_taken_up = now["spec"].get("nodeName"), "startTime" in status
        if may_move and node and not is_taken_up and waited > _SILENT_NODE_SECONDS:
            raise _SilentNode(node)
        patience = _START_SECONDS if is_taken_up else _UNCLAIMED_SECONDS
        if status["phase"] in ("Succeeded", "Failed") or waited > patience:
            why = await _why_not_running(client, now, state)
            raise JobError(printable(f"no pod could start to read the claim {claim}: {why}"))
        await asyncio.sleep(max(_POLL_SECONDS, waited / 20))


def _security_context(uid: int, gid: int) -> Object:
    context = {
        "runAsUser": uid,
        "runAsGroup": gid,
        "allowPrivilegeEscalation": False,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    # Root needs its usual capabilities to read other users' files.
    return context | ({"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}} if uid else {})


async def _why_not_running(client: Client, pod: Object, state: Object) -> str:
    said = [pod["status"], *state.values(), *pod["status"].get("conditions", ())[-1:]]
    with suppress(Forbidden):
        metadata = pod["metadata"]
        selector = f"involvedObject.uid={metadata['uid']},type=Warning"
        events = await client.list(EVENTS, namespace=metadata["namespace"], field_selector=selector)
        said = events.items[-1:] + said
    node = "" if "startTime" in pod["status"] else pod["spec"].get("nodeName")
    otherwise = f"its node, {node}, does not answer" if node else "it never began"
    return str(next((each["message"] for each in said if each.get("message")), otherwise))


async def _keep_alive(shell: PodShell) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        with suppress(JobError, KubeError):
            await shell.run('touch "$ALIVE"')


async def _delete_ended_readers(client: Client, namespace: str) -> None:
    """Delete those whose client was killed between creating and deleting them."""
    ended = await client.list(
        PODS,
        namespace=namespace,
        label_selector=READER_LABEL,
        field_selector="status.phase=Succeeded",
    )
    await _delete(client, ended.items)


async def _delete(client: Client, pods: list[Object]) -> None:
    for metadata in (pod["metadata"] for pod in pods):
        with suppress(KubeError):
            await client.delete(
                PODS, metadata["name"], namespace=metadata["namespace"], grace_seconds=0
            )
