"""Puts a supervisor in front of a pod's command, and makes the objects that carry it there."""

import base64
import secrets
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from gpujob.api import names
from gpujob.api.draft import PodDraft, SideObject, literal
from gpujob.api.facts.supervision import first_order, hub
from gpujob.api.job import Job, main_container
from gpujob.api.model import InvalidJob, Mistake, Object, fingerprint
from gpujob.api.types.recovery import Order
from gpujob.inpod.supervisor import protocol
from gpujob.plugins.commands import command_of

_LONGEST_ORDER = 100 * 1024  # It is a variable too, and Linux allows one 128 KiB.
_ORDER_FIELD = f"metadata.annotations['{names.ORDER_ANNOTATION}']"
# Any Python can read this much, and so say that it is too old.
_PROGRAM = f"""\
import sys
sys.path = [entry for entry in sys.path if entry] + ["{protocol.PROGRAM_FOLDER}"]
try:
    assert sys.version_info >= (3, 9)
    from {protocol.PACKAGE}.main import main
except (AssertionError, ImportError):
    sys.exit({protocol.NO_PYTHON})
main()
"""
_FIND_PYTHON = (
    f'for p in python3 python; do command -v $p >/dev/null && exec $p "$@"; done; '
    f"exit {protocol.NO_PYTHON}"
)


def wrap(job: Job, pod: PodDraft, order: Order) -> None:
    """Runs after the plugins, since an order repeats the variables that may change."""
    container = pod.containers[0]
    if not container.get("command"):  # A plugin's doing.
        return
    order = replace(order, shape=shapes(job)[pod.task.name])
    text = _encode(msgspec.to_builtins(order) | _what_may_change(pod, container))
    if len(text) > _LONGEST_ORDER:
        problem = "InPlace allows 100 KiB for the command and variables that depend on the job"
        raise InvalidJob(Mistake(("spec", "recovery", "mode"), problem))
    pod.annotations[names.ORDER_ANNOTATION] = text

    program = container["command"][0]
    is_python = protocol.PYTHON.fullmatch(program.rpartition("/")[2])
    python = [program] if is_python else ["sh", "-c", literal(_FIND_PYTHON), "sh"]
    container["command"] = [*python, "-E", "-s", "-S", "-c", _PROGRAM, *container["command"]]
    container["env"] = [
        *container.get("env", ()),
        {"name": protocol.SETTINGS_VARIABLE, "value": literal(_settings(job, pod, container))},
        _from_field(protocol.FIRST_ORDER_VARIABLE, _ORDER_FIELD),
        _from_field(protocol.UID_VARIABLE, "metadata.uid"),
    ]
    for volume, folder in _volumes(job):
        pod.add_volume(volume, {"mountPath": folder, "readOnly": True}, [container])
    # A node refreshes volumes in their order, and a restart waits for this one.
    pod.spec["volumes"].insert(0, pod.spec["volumes"].pop())


def marks(order: Order, pod: PodDraft | None = None) -> Object:
    """The metadata that gives a running pod an order, and makes it the pod that was drafted."""
    labels, annotations = (pod.labels, pod.annotations) if pod else ({}, {})
    born_with = msgspec.json.decode(annotations.get(names.ORDER_ANNOTATION, "{}"))
    text = _encode(born_with | msgspec.to_builtins(order))
    return {"labels": labels, "annotations": annotations | {names.ORDER_ANNOTATION: text}}


def shapes(job: Job) -> dict[str, str]:
    """By task. A pod of another shape is not what a new one would be, and does not stay."""
    shared = [job.spec.priority_class_name, hub(job), _version()]
    return {name: fingerprint([shared, task.template]) for name, task in job.tasks.items()}


def objects(job: Job) -> Iterator[SideObject]:
    if first_order(job, 0, None) is None:
        return
    yield program(job)
    yield SideObject(_object("Secret", key_name(job)), generate=_new_key)
    if job.replicas > 1:
        task, index = hub(job)
        selector = {
            names.JOB_LABEL: job.name,
            names.TASK_LABEL: task,
            names.INDEX_LABEL: str(index),
        }
        spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
        yield SideObject(_object("Service", _hub_name(job), spec=spec))


def program(job: Job) -> SideObject:
    return SideObject(_object("ConfigMap", _program_name(job), data=_sources()))


def program_source(job: Job) -> Object:
    """For a projected volume at `PROGRAM_FOLDER`."""
    items = [{"key": name, "path": f"{protocol.PACKAGE}/{name}"} for name in _sources()]
    return {"configMap": {"name": _program_name(job), "items": items}}


def key_name(job: Job) -> str:
    return f"{job.name}-supervisor"


def _program_name(job: Job) -> str:
    """An upgrade must not change the files under a supervisor that runs."""
    return f"{job.name}-supervisor-{_version()}"


def _hub_name(job: Job) -> str:
    """A job's own name need not be fit for a Service."""
    return f"supervisor-{fingerprint([job.name, job.uid])}"


@cache
def _sources() -> dict[str, str]:
    entries = sorted(files("gpujob.inpod.supervisor").iterdir(), key=lambda entry: entry.name)
    return {entry.name: entry.read_text() for entry in entries if entry.name.endswith(".py")}


@cache
def _version() -> str:
    return fingerprint(_sources())


def _new_key() -> Object:
    return {protocol.KEY_FILE: base64.b64encode(secrets.token_bytes(32)).decode()}


def _object(kind: str, name: str, **parts: object) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **parts}


def _volumes(job: Job) -> Iterator[tuple[Object, str]]:
    sources = [program_source(job), {"secret": {"name": key_name(job)}}]
    yield {"name": "gpujob-supervisor", "projected": {"sources": sources}}, protocol.PROGRAM_FOLDER
    order = {"path": protocol.ORDER_FILE, "fieldRef": {"fieldPath": _ORDER_FIELD}}
    yield {"name": "gpujob-order", "downwardAPI": {"items": [order]}}, protocol.ORDER_FOLDER


def _settings(job: Job, pod: PodDraft, container: Object) -> str:
    preload = job.spec.recovery.preload if job.spec.recovery else None
    is_hub = (pod.task.name, pod.index) == hub(job)
    return _encode(
        {
            "task": pod.task.name,
            "index": pod.index,
            "isHub": is_hub,
            "hub": ["" if is_hub else _hub_name(job), protocol.HUB_PORT],
            "key": f"{protocol.PROGRAM_FOLDER}/{protocol.KEY_FILE}",
            "order": f"{protocol.ORDER_FOLDER}/{protocol.ORDER_FILE}",
            "terminationLog": container.get("terminationMessagePath") or "/dev/termination-log",
            "preload": ["torch"] * ("pytorch" in job.spec.plugins) if preload is None else preload,
        }
    )


def _what_may_change(pod: PodDraft, container: Object) -> Object:
    """With the attempt or the job's size: what gpujob has added, and what refers to variables."""
    written = main_container(pod.task.template)
    entries = [{"name": "GPUJOB_ATTEMPT", "value": str(pod.attempt)}, *container.get("env", ())]
    last_of_each = {entry["name"]: entry for entry in entries}.values()
    env = [
        (entry["name"], entry["value"])
        for entry in last_of_each
        if "value" in entry and ("$(" in entry["value"] or entry not in written.get("env", ()))
    ]
    command = command_of(container)
    is_fixed = command == command_of(written) and not any("$(" in word for word in command)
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


def _from_field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
