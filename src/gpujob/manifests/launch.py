"""Puts the bootstrap in front of a pod's command, with the launch that tells it what to do.

With `outputs`, this is the one place that decides where in a container gpujob's files are.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from posixpath import basename, dirname, isabs, join

from gpujob.api import names
from gpujob.api.draft import PodDraft, SideObject, literal
from gpujob.api.facts.hooks import grace_period, interpreter, is_python, reports_stalls, why_no_hook
from gpujob.api.facts.idleness import watches_idleness
from gpujob.api.facts.outputs import CODE_IN_POD
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.facts.setup import is_uv_run
from gpujob.api.facts.supervision import first_order, hub
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake, Object, fingerprint
from gpujob.api.types.outputs import AwaitedOutputs
from gpujob.api.types.recovery import Fallback, InPlace
from gpujob.api.types.uploads import PART_KEY, Code
from gpujob.inpod.launch import FIRST_ORDER_VARIABLE, PACKAGE, UID_VARIABLE, Launch
from gpujob.inpod.supervisor import protocol
from gpujob.manifests import outputs
from gpujob.plugins.commands import command_of
from gpujob.plugins.edits import set_env

_CODE, _PARTS, _SCRATCH = CODE_IN_POD, "/gpujob/parts", "/gpujob/scratch"
_STATE = "/gpujob/state"
_PROGRAM = "/etc/gpujob"
HOOK_FOLDER = f"{_PROGRAM}/{PACKAGE}/hook"
_ORDER_FILE = "/etc/gpujob-order/order"
_STACKS_REQUEST = "/etc/gpujob-stacks/request"
_IDLE_REQUEST = "/etc/gpujob-idle/request"
_ORDER_FIELD = f"metadata.annotations['{names.ORDER_ANNOTATION}']"
_STACKS_FIELD = f"metadata.annotations['{names.STACKS_REQUEST_ANNOTATION}']"
_IDLE_FIELD = f"metadata.annotations['{names.IDLE_REQUEST_ANNOTATION}']"
_NO_COMMAND = "gpujob cannot see the image's own, and so cannot run anything before it"


def launch_of(
    job: Job,
    task: str,
    index: int = 0,
    in_place: InPlace | None = None,
    inputs: Sequence[AwaitedOutputs] = (),
) -> Launch:
    """What the bootstrap does in a pod. An empty launch means that the pod needs none."""
    spec, container, launch = job.spec, job.main_container(task), Launch()
    if spec.stdin and spec.tty and (task, index) == hub(job):
        launch = launch._replace(awaits_terminal=True)
    if spec.code:
        start = join(_CODE, container.get("workingDir", "")).rstrip("/") or "/"
        launch = launch._replace(code=_CODE, code_parts=_PARTS, start_in=start)
        launch = launch._replace(snapshot=spec.code.digest, is_uv_run=is_uv_run(job, task))
    if spec.code and spec.dev:
        launch = launch._replace(
            code="",  # So that no step ever empties the folder, or puts it back as it was sent.
            synced=_CODE,
            sync_script=f"{_PROGRAM}/{PACKAGE}/sync.sh",
            sync_id=fingerprint([spec.code.digest, spec.dev.packed_at]),
        )
    if spec.code or spec.setup or spec.dev:
        launch = launch._replace(setup=spec.setup or "", scratch=_SCRATCH)
    launch = outputs.add_steps(job, task, launch, inputs)
    has_no_python = in_place and in_place.fallback == Fallback.NO_PYTHON
    if not (why_no_hook(job, task) or has_no_python):
        launch = launch._replace(
            hook=HOOK_FOLDER,
            stop_signal=spec.stop.signal if spec.stop else "",
        )
    if first_order(job, 0, in_place):
        is_hub = (task, index) == hub(job)
        preload = spec.recovery.preload if spec.recovery else None
        launch = launch._replace(
            task=task,
            pod_index=index,
            is_hub=is_hub,
            hub_host="" if is_hub else hub_name(job),
            hub_port=protocol.HUB_PORT,
            member_port=protocol.MEMBER_PORT,
            key_file=f"{_PROGRAM}/{protocol.KEY_FILE}",
            order_file=_ORDER_FILE,
            image_root="/",
            setup_run=spec.setup_run if launch.scratch else 0,
            outlives_setup=bool(launch.scratch and spec.recovery and spec.recovery.hold),
            preload=("torch",) * ("pytorch" in spec.plugins) if preload is None else preload,
        )
    watches_stalls = launch.hook and reports_stalls(job, task)
    # With `own_code`, something has to outlast the command, to keep what it wrote there.
    if launch.stop_signal or launch.order_file or watches_stalls or launch.own_code:
        launch = launch._replace(
            is_supervised=True,
            stop_grace_seconds=grace_period(job, task),
            stall_seconds=spec.stall.total_seconds(),
            stacks_request=_STACKS_REQUEST if launch.hook else "",
        )
    if watches_idleness(job):
        launch = launch._replace(idle_request=_IDLE_REQUEST)
    if launch.scratch or launch.order_file or launch.outputs or launch.idle_request:
        launch = launch._replace(
            state=_STATE,
            termination_log=container.get("terminationMessagePath") or "/dev/termination-log",
            is_log_private=is_log_private(job, task),
        )
    if launch.outputs and not launch.is_log_private:
        launch = launch._replace(logs=f"{launch.outputs}/logs")
    return launch._replace(follows_entrypoint=spec.keep_entrypoint and launch != Launch())


def wrap(
    job: Job, pod: PodDraft, in_place: InPlace | None, inputs: Sequence[AwaitedOutputs]
) -> None:
    """Give a pod its launch. This follows the plugins, which read the command or supply one."""
    container = pod.main_container
    if job.spec.stop and job.spec.stop.grace_seconds is not None:
        pod.spec["terminationGracePeriodSeconds"] = job.spec.stop.grace_seconds
    if job.spec.stdin and not job.spec.tty and (pod.task.name, pod.index) != hub(job):
        container["stdin"] = container["stdinOnce"] = False  # It would wait for input for ever.
    if not container.get("command"):
        return
    if (launch := launch_of(job, pod.task.name, pod.index, in_place, inputs)) != Launch():
        _add_bootstrap(job, pod, launch)
    if job.spec.keep_entrypoint:  # With no `command`, Kubernetes passes `args` to the entrypoint.
        container["args"] = command_of(container)
        del container["command"]
        pod.annotations[names.ENTRYPOINT_ANNOTATION] = container["name"]


def _add_bootstrap(job: Job, pod: PodDraft, launch: Launch) -> None:
    container = pod.main_container
    if launch.order_file:
        # A node refreshes volumes in their order, and a restart waits for this one.
        _mount_annotation(pod, "gpujob-order", launch.order_file, _ORDER_FIELD)
        pod.spec["volumes"].insert(0, pod.spec["volumes"].pop())
        from_fields = {FIRST_ORDER_VARIABLE: _ORDER_FIELD, UID_VARIABLE: "metadata.uid"}
        container.setdefault("env", []).extend(
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in from_fields.items()
        )
    if launch.stacks_request:
        _mount_annotation(pod, "gpujob-stacks", launch.stacks_request, _STACKS_FIELD)
    if launch.idle_request:
        _mount_annotation(pod, "gpujob-idle", launch.idle_request, _IDLE_FIELD)
    if _needs_program(launch):
        _mount_program(job, pod, launch)
    if launch.scratch:
        _mount(pod, "gpujob-scratch", {"emptyDir": {}}, launch.scratch, read_only=False)
    if job.spec.code:
        launch = launch._replace(code_mounts="\n".join(outputs.mounts_in_code(pod)))
        _mount_code(job.spec.code, pod, launch)
    outputs.mount_for_bootstrap(job, pod, launch)
    if launch.order_file:
        launch = _with_own_folders(launch, pod)
    if launch.state:
        _mount(
            pod, "gpujob-state", {"emptyDir": {"medium": "Memory"}}, launch.state, read_only=False
        )
    set_env([container], launch.variables())
    container["command"] = [*_entry(launch, container["command"]), *command_of(container)]
    container.pop("args", None)


def objects(job: Job) -> Iterator[SideObject]:
    """The ConfigMap with the bootstrap, the hook and the supervisor, if a task needs them."""
    if any(_needs_program(launch_of(job, task)) for task in job.tasks):
        data = {_key(path): text for path, text in _program(_is_supervised(job)).items()}
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _program_name(job)}}
        yield SideObject(head | {"immutable": True, "data": data})  # No node then reads it twice.


def tasks_left_out(job: Job, draft: Callable[[str], PodDraft]) -> Iterator[Mistake]:
    """A remark on each task that goes without `code` and `setup`. A plugin may give the command."""
    fields = " and ".join(name for name in ("code", "setup") if getattr(job.spec, name))
    for position, task in enumerate(job.tasks.values() if fields else ()):
        with suppress(InvalidJob):  # A plugin's fault is reported when the pod is made.
            written = job.main_container(task.name)
            if written.get("command") or draft(task.name).main_container.get("command"):
                continue
            container = ("tasks", position, "template", "spec", "containers", 0)
            path = ("spec", *(() if job.is_short_form else container), "command")
            yield Mistake(path, f"needed for {fields}: {_NO_COMMAND}")


def key_name(job: Job) -> str:
    """The Secret with which the job's supervisors sign what they say."""
    return f"{job.name}-supervisor"


def hub_name(job: Job) -> str:
    """The Service that finds the hub. A job's own name need not be fit for one."""
    return f"supervisor-{fingerprint([job.name, job.uid])}"


def _with_own_folders(launch: Launch, pod: PodDraft) -> Launch:
    """Add the writable mounts that go with the pod, and so must not outlast an attempt."""
    volumes = pod.spec.get("volumes", ())
    # A volume with no source at all is an emptyDir.
    own = {v["name"] for v in volumes if "emptyDir" in v or "ephemeral" in v or len(v) == 1}
    sidecars = [c for c in pod.init_containers if c.get("restartPolicy") == "Always"]
    shared = {mount["name"] for c in sidecars for mount in c.get("volumeMounts", ())}
    mounts = {m["mountPath"].rstrip("/"): m for m in pod.main_container.get("volumeMounts", ())}
    names = {p: m["name"] for p, m in mounts.items() if m["name"] in own and not m.get("readOnly")}
    has_own_shm = "/dev/shm" not in mounts and not pod.spec.get("hostIPC")
    return launch._replace(
        own_folders=[p for p in names if names[p] not in shared] + ["/dev/shm"] * has_own_shm,
        sidecar_folders=[p for p in names if names[p] in shared],
    )


def _entry(launch: Launch, command: list[str]) -> list[str]:
    """The words that start the bootstrap, with a program that the image is known to have."""
    if not _needs_program(launch):  # Given as text, it spares the job a ConfigMap.
        lines = _source("bootstrap.sh").splitlines()
        text = "\n".join(line for line in lines if line and not line.startswith("#"))
        return ["sh", "-c", literal(text), f"{PACKAGE}/bootstrap.sh"]
    # `gpujob exec` uses these words too, without the PATH that an entrypoint would set.
    needs_shell = launch.scratch or launch.follows_entrypoint or launch.outputs or launch.sweeps
    has_shell_steps = launch.idle_request or launch.awaits_terminal
    program = "sh" if needs_shell or has_shell_steps else interpreter(command) or "sh"
    if is_python(program):
        return [program, "-E", "-s", "-S", f"{_PROGRAM}/{PACKAGE}/bootstrap.py"]
    return [program, f"{_PROGRAM}/{PACKAGE}/bootstrap.sh"]


def _mount_code(code: Code, pod: PodDraft, launch: Launch) -> None:
    sources = [
        {"secret": {"name": name, "items": [{"key": PART_KEY, "path": f"{number:02}"}]}}
        for number, name in enumerate(code.part_secrets)
    ]
    _mount(pod, "gpujob-parts", {"projected": {"sources": sources}}, launch.code_parts)
    if not (launch.own_code or (launch.synced and launch.outputs)):
        _mount(pod, "gpujob-code", {"emptyDir": {}}, _CODE, read_only=False)
    container = pod.main_container
    set_env([container], {"GPUJOB_CODE": _CODE})
    # The runtime would make a folder of the snapshot itself, as root, before it is unpacked.
    if not isabs(container.get("workingDir", "")) or launch.start_in.startswith(f"{_CODE}/"):
        container["workingDir"] = _CODE


def _mount_program(job: Job, pod: PodDraft, launch: Launch) -> None:
    paths = _program(launch.is_supervised)
    items = [{"key": _key(path), "path": f"{PACKAGE}/{path}"} for path in paths]
    sources: list[Object] = [{"configMap": {"name": _program_name(job), "items": items}}]
    if launch.key_file:
        sources.append({"secret": {"name": key_name(job)}})
    _mount(pod, "gpujob-bootstrap", {"projected": {"sources": sources}}, _PROGRAM)


def _mount_annotation(pod: PodDraft, volume: str, file: str, field: str) -> None:
    items = [{"path": basename(file), "fieldRef": {"fieldPath": field}}]
    _mount(pod, volume, {"downwardAPI": {"items": items}}, dirname(file))


def _mount(
    pod: PodDraft, name: str, source: Object, folder: str, *, read_only: bool = True
) -> None:
    mount = {"mountPath": folder, **({"readOnly": True} if read_only else {})}
    pod.add_volume({"name": name, **source}, mount, [pod.main_container])


def _needs_program(launch: Launch) -> bool:
    # The bootstrap must come as files if it needs more than its script, or follows an entrypoint.
    # That may split its arguments again, which would break a script given as text.
    has_more_files = launch.hook or launch.is_supervised or launch.is_uv_run or launch.outputs
    return bool(has_more_files or launch.synced or launch.idle_request or launch.follows_entrypoint)


def _is_supervised(job: Job) -> bool:
    return any(launch_of(job, task).is_supervised for task in job.tasks)


def _program_name(job: Job) -> str:
    """The ConfigMap's name, from its content, so no upgrade changes a running pod's files."""
    return f"{job.name}-bootstrap-{_program_digest(_is_supervised(job))}"


@cache
def _program_digest(is_supervised: bool) -> str:
    return fingerprint(_program(is_supervised))


@cache
def _program(is_supervised: bool) -> dict[str, str]:
    """The files of `inpod` that a pod needs, by their paths in it."""
    paths = [
        "bootstrap.py",
        "bootstrap.sh",
        "child.sh",
        "idle.sh",
        "log_copy.py",
        "log_copy.sh",
        "outputs.sh",
        "sync.sh",
        "uv.sh",
        *_modules("hook"),
    ]
    if is_supervised:
        paths += ["__init__.py", "launch.py", *_modules("supervisor")]
    return {path: _source(path) for path in paths}


def _modules(folder: str) -> list[str]:
    entries = files("gpujob.inpod").joinpath(folder).iterdir()
    return sorted(f"{folder}/{entry.name}" for entry in entries if entry.name.endswith(".py"))


@cache
def _source(path: str) -> str:
    return files("gpujob.inpod").joinpath(path).read_text(encoding="utf-8")


def _key(path: str) -> str:
    """A file's key in the ConfigMap, which allows no slash."""
    return path.replace("/", ".")
