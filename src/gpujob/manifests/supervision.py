"""What restarting in place needs beside the launch: a pod's orders, the job's key and its hub."""

import base64
import secrets
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpujob.api import names
from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.facts.supervision import first_order, hub
from gpujob.api.job import Job, main_container
from gpujob.api.model import InvalidJob, Mistake, Object, fingerprint
from gpujob.api.short_form import pod_template
from gpujob.api.types.recovery import Order
from gpujob.inpod.supervisor import protocol
from gpujob.manifests.launch import hub_name, key_name, launch_of
from gpujob.plugins.commands import command_of
from gpujob.plugins.containers import own_value

__all__ = ["give_first_order", "key_name", "objects", "order_metadata", "pod_hashes"]

_LONGEST_ORDER = 100 * 1024  # It is a variable too, and Linux allows one 128 KiB.


def give_first_order(job: Job, pod: PodDraft, order: Order) -> None:
    """Annotate a new pod with its supervisor's first order.

    The order repeats the command and variables that may change between attempts, so this runs after
    the plugins and before the launch.
    """
    container = pod.main_container
    if not container.get("command"):  # A plugin's doing.
        return
    order = replace(order, pod_hash=_pod_hash(job, pod.task.name))
    if names.SPARE_LABEL in pod.labels:
        order = replace(order, step=protocol.SPARE, gather=())
    elif job.asks_to_move_ranks:  # Its log then says which rank it held first.
        order = replace(order, place=(pod.task.name, pod.index))
        if rank := own_value(container, "RANK"):
            pod.annotations[names.RANK_ANNOTATION] = rank
    text = _encode(msgspec.to_builtins(order) | _what_may_change(job, pod, container))
    if len(text) > _LONGEST_ORDER:
        problem = "InPlace allows 100 KiB for the command and variables that depend on the job"
        raise InvalidJob(Mistake(("spec", "recovery", "mode"), problem))
    pod.annotations[names.ORDER_ANNOTATION] = text


def order_metadata(order: Order, pod: PodDraft | None = None) -> Object:
    """The metadata that gives a running pod an order, and makes it the pod that was drafted."""
    # A label that is None is removed.
    labels = {names.SPARE_LABEL: None, **pod.labels} if pod else {}
    annotations = pod.annotations if pod else {}
    born_with = msgspec.json.decode(annotations.get(names.ORDER_ANNOTATION, "{}"))
    text = _encode(born_with | msgspec.to_builtins(order))
    return {"labels": labels, "annotations": annotations | {names.ORDER_ANNOTATION: text}}


def pod_hashes(job: Job) -> dict[str, str]:
    """The `Order.pod_hash` of a new pod of each task. A pod with another does not stay."""
    return {name: _pod_hash(job, name) for name in job.tasks}


def _pod_hash(job: Job, task: str) -> str:
    shared = [job.spec.priority_class_name, hub(job), protocol.VERSION]
    # Leave out what a running pod can be told. Its supervisor learns of another stall timeout from
    # the request for its stacks.
    launch = launch_of(job, task)._replace(stall_seconds=0)
    # An order brings other code, another run of `setup` and another command.
    launch, template = launch._replace(snapshot="", setup_run=0), job.tasks[task].template
    if job.is_short_form:
        template = pod_template(replace(job.spec, command=()))
    if job.asks_to_move_ranks:  # A pod can then stand in for one of another task.
        launch = launch._replace(task="", is_hub=False, hub_host="", awaits_terminal=False)
    return fingerprint([shared, template, launch.variables()])


def objects(job: Job) -> Iterator[SideObject]:
    if first_order(job, 0, None) is None:
        return
    yield SideObject(_object("Secret", key_name(job)), generate=_new_key)
    if job.spec.total_replicas + job.spares > 1:
        task, index = hub(job)
        selector = {
            names.JOB_LABEL: job.name,
            names.TASK_LABEL: task,
            names.INDEX_LABEL: str(index),
        }
        spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
        yield SideObject(_object("Service", hub_name(job), spec=spec))


def _new_key() -> Object:
    return {protocol.KEY_FILE: base64.b64encode(secrets.token_bytes(32)).decode()}


def _object(kind: str, name: str, **parts: object) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **parts}


def _what_may_change(job: Job, pod: PodDraft, container: Object) -> Object:
    """The variables, command and files that may differ in another attempt or at another size.

    Those are what gpujob has added, whatever refers to variables, and a command that was replaced.
    """
    written = main_container(pod.task.template)
    identity = {"TASK": pod.task.name, "INDEX": pod.index, "ATTEMPT": pod.attempt}
    entries = [{"name": f"GPUJOB_{name}", "value": str(value)} for name, value in identity.items()]
    entries += container.get("env", ())
    last_of_each = {entry["name"]: entry for entry in entries}.values()
    env = [
        (entry["name"], entry["value"])
        for entry in last_of_each
        if "value" in entry and ("$(" in entry["value"] or entry not in written.get("env", ()))
    ]
    command = command_of(container)
    is_fixed = command == command_of(written) and not any("$(" in word for word in command)
    is_fixed = is_fixed and job.spec.first_command is None
    return {"env": env, "command": () if is_fixed else command, "files": _mounted(pod, container)}


def _mounted(pod: PodDraft, container: Object) -> dict[str, str]:
    """Variables from a ConfigMap that is mounted too, as host lists are, with their files."""
    maps = {v["name"]: v["configMap"] for v in pod.spec.get("volumes", ()) if "configMap" in v}
    folders = {
        maps[mount["name"]].get("name"): mount["mountPath"]
        for mount in container.get("volumeMounts", ())
        if mount["name"] in maps and "items" not in maps[mount["name"]] and "subPath" not in mount
    }
    return {
        entry["name"]: f"{folders[source['name']]}/{source['key']}"
        for entry in container.get("env", ())
        if (source := (entry.get("valueFrom") or {}).get("configMapKeyRef"))
        and source.get("name") in folders
    }


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
