"""The table of options, which is the signature of `gpujob.job`.

Each annotated argument is also a flag of `run` and `rerun` and a key of `[tool.gpujob]`.
docs/extending.md says how to add one. `gpujob run --help` imports this, so keep its imports light.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any

from gpujob.api.draft import literal
from gpujob.api.model import DURATION, PATTERN_NAMES, Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import secret_of_variable
from gpujob.api.units import parse_length
from gpujob.sdk.define.option import ADDS, REPLACES, JobOption, adds_by, declares_options

_Path = str | os.PathLike[str]

_WHAT = "What to run"
_SIZE = "Size"
_DATA = "Variables, tokens and data"
_FAULTS = "Faults and time limits"
_ORDER = "Sweeps and chains"
_SHARED = "On a shared cluster"


# Parsers. Each turns an argument into its field's value, or raises ValueError. `build` first reads
# the files of `code` and `env_file`, since those depend on other arguments.


def _plugins(plugins: Collection[str] | Mapping[str, Sequence[str]]) -> Object:
    return dict(plugins) if isinstance(plugins, Mapping) else dict.fromkeys(plugins, ())


def _quantity(amount: str | float) -> str | float:
    """An amount as a Kubernetes quantity. The API server takes a fraction only as text."""
    return str(amount) if isinstance(amount, float) else amount


def _limits(amounts: Mapping[str, str | int]) -> Object:
    return {name: str(amount) for name, amount in amounts.items()}


def _claims(templates: Sequence[str]) -> list[Object]:
    """The `resourceClaims` entries for these templates, named by number.

    A claim's name cannot be its template's, which may be longer and have dots.
    """
    return [
        {"name": f"claim-{number}", "resourceClaimTemplateName": template}
        for number, template in enumerate(dict.fromkeys(filter(None, templates)))
    ]


def _capabilities(names: Sequence[str]) -> list[str]:
    """The names as Kubernetes writes them: `IPC_LOCK` for `CAP_IPC_LOCK`."""
    return list(dict.fromkeys(name.upper().removeprefix("CAP_") for name in names))


def _variables(env: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": literal(value)} for name, value in env.items()]


def _secret_variables(wanted: Sequence[str] | Mapping[str, str]) -> list[Object]:
    from gpujob.sdk.define.code.staging import stage_variables

    return stage_variables(wanted)


def _secrets(names: Sequence[str]) -> list[Object]:
    return [{"secretRef": {"name": name}} for name in dict.fromkeys(names)]


def _references(names: Sequence[str]) -> list[Object]:
    return [{"name": name} for name in dict.fromkeys(names)]


def _volumes(texts: Sequence[str]) -> list[Object]:
    """Read texts of the form `CLAIM:PATH`. Of two for one path, the later counts."""
    claims = {}
    for text in texts:
        claim, _, path = text.partition(":")
        if not claim or not path.startswith("/") or ":" in path:
            raise ValueError(f"{text!r} is not of the form CLAIM:PATH, such as data:/data")
        claims[path] = claim
    return [{"volumeClaimName": claim, "mountPath": path} for path, claim in claims.items()]


def _duration(length: str | float) -> str:
    """A length such as `7d`, or a number of seconds, as Kubernetes writes a duration."""
    if isinstance(length, str) and re.fullmatch(DURATION, length):
        return length
    return f"{_seconds(length):.15g}s"


def _seconds(length: str | float) -> float:
    try:
        return parse_length(length).total_seconds()
    except ValueError:
        raise ValueError(f"{length!r} must be {PATTERN_NAMES[DURATION]}") from None


def _in_place(value: object) -> Object:
    return {"spec.recovery.mode": "InPlace"} if value else {}


def _predecessors(jobs: Collection[str | GpuJob | Mapping[str, str]]) -> list[Object]:
    entries = [
        dict(job) if isinstance(job, Mapping) else {"job": getattr(job, "name", job)}
        for job in jobs
    ]
    return [entry for number, entry in enumerate(entries) if entry not in entries[:number]]


def _tolerations(texts: Sequence[str]) -> list[Object]:
    """Read texts of the form `KEY[=VALUE][:EFFECT]`, as `kubectl taint` writes a taint."""
    tolerations = []
    for text in texts:
        taint, _, effect = text.partition(":")
        key, equals, value = taint.partition("=")
        if not key:  # It would tolerate every taint, even that of a node that is down.
            raise ValueError(f"{text!r} is not of the form KEY[=VALUE][:EFFECT]")
        match = {"operator": "Equal", "value": value} if equals else {"operator": "Exists"}
        tolerations.append({"key": key, **match} | ({"effect": effect} if effect else {}))
    return tolerations


# fmt: off
@declares_options
def job(
    command: Sequence[str] | Callable[..., object] = (),
    *,
    args: Mapping[str, object] | None = None,
    like: GpuJob | None = None,
    unset: str | Sequence[str] = (),
    resume: bool = False,

    name: Annotated[str | None, JobOption(
        _WHAT, "NAME", "By default the script's name and a random suffix.",
        "metadata.name", REPLACES,
    )] = None,
    image: Annotated[str | None, JobOption(
        _WHAT, "IMAGE", "The container image. Needed only on a cluster.",
        "spec.image", REPLACES,
    )] = None,
    code: Annotated[_Path | None, JobOption(
        _WHAT, "DIR", "Send this folder, and start in a copy of it.",
        "spec.code", REPLACES, is_path=True, goes_with_files=True,
    )] = None,
    setup: Annotated[str | None, JobOption(
        _WHAT, "TEXT", "Shell text to run in each pod before the command.",
        "spec.setup", REPLACES, has_lines=True, goes_with_files=True,
    )] = None,
    keep_entrypoint: Annotated[bool | None, JobOption(
        _WHAT, "", "Run the command through the image's entrypoint, as `docker run` does.",
        "spec.keepEntrypoint", REPLACES, goes_with_files=True,
    )] = None,
    workdir: Annotated[str | None, JobOption(
        _WHAT, "DIR", "The folder that the command starts in.",
        "spec.workingDir", REPLACES,
    )] = None,
    stdin: Annotated[bool | None, JobOption(
        _WHAT, "", "Pass standard input to the first pod's command.",
        "spec.stdin", REPLACES, short="i", goes_with_dev=False,
    )] = None,
    tty: Annotated[bool | None, JobOption(
        _WHAT, "", "Give the command a terminal. A shell wants -it.",
        "spec.tty", REPLACES, short="t", goes_with_dev=False,
    )] = None,
    plugins: Annotated[Collection[str] | Mapping[str, Sequence[str]] | None, JobOption(
        _WHAT, "NAME[=ARGS]", "A plugin, such as pytorch or pytorch=--port=29500.",
        "spec.plugins", ADDS, _plugins, flag="plugin", completes="plugins",
    )] = None,
    labels: Annotated[Mapping[str, str] | None, JobOption(
        _WHAT, "KEY=VALUE", "A label for the job, not its pods.",
        "metadata.labels", ADDS, flag="label",
    )] = None,

    replicas: Annotated[int | None, JobOption(
        _SIZE, "N", "How many pods.  [default: 1]",
        "spec.replicas", REPLACES, least=1,
    )] = None,
    gpus: Annotated[int | None, JobOption(
        _SIZE, "N", "GPUs for each pod.  [default: 0]",
        "spec.gpus", REPLACES,
    )] = None,
    gpu_resource: Annotated[str | None, JobOption(
        _SIZE, "NAME", "What --gpus asks for.  [default: nvidia.com/gpu]",
        "spec.gpuResource", REPLACES,
    )] = None,
    gpu_claim: Annotated[str | Sequence[str] | None, JobOption(
        _SIZE, "TEMPLATE", "A ResourceClaimTemplate, from which each pod gets GPUs of its own.",
        "spec.resourceClaims", REPLACES, _claims,
    )] = None,
    cpu: Annotated[str | int | float | None, JobOption(
        _SIZE, "AMOUNT", "Each pod's request, such as 8 or 500m. It sets no limit.",
        "spec.resources.requests.cpu", REPLACES, _quantity,
    )] = None,
    memory: Annotated[str | int | None, JobOption(
        _SIZE, "AMOUNT", "Each pod's request, such as 32Gi. It sets no limit.",
        "spec.resources.requests.memory", REPLACES,
    )] = None,
    resource: Annotated[Mapping[str, str | int] | None, JobOption(
        _SIZE, "NAME=N", "A further resource for each pod, such as rdma/ib=1.",
        "spec.resources.limits", ADDS, _limits,
    )] = None,

    env: Annotated[Mapping[str, str] | None, JobOption(
        _DATA, "NAME=VALUE", "An environment variable.",
        "spec.env", adds_by("name"), _variables, owns=lambda entry: not secret_of_variable(entry),
    )] = None,
    secret_env: Annotated[str | Sequence[str] | Mapping[str, str] | None, JobOption(
        _DATA, "VAR", "A variable of your shell, passed through a Secret.",
        "spec.env", adds_by("name"), _secret_variables, owns=secret_of_variable,
        goes_with_files=True,
    )] = None,
    env_file: Annotated[_Path | Sequence[_Path] | None, JobOption(
        _DATA, "FILE", "A .env file, whose variables are passed through a Secret.",
        "spec.env", adds_by("name"), _secret_variables, owns=secret_of_variable,
        is_path=True, goes_with_files=True,
    )] = None,
    secret: Annotated[str | Sequence[str] | None, JobOption(
        _DATA, "NAME", "A Secret to take variables from.",
        "spec.envFrom", ADDS, _secrets, owns=lambda entry: "secretRef" in entry,
        goes_with_files=True,
    )] = None,
    volume: Annotated[str | Sequence[str] | None, JobOption(
        _DATA, "CLAIM:PATH", "Mount a claim.",
        "spec.volumes", adds_by("mountPath"), _volumes, goes_with_files=True,
    )] = None,
    outputs: Annotated[str | None, JobOption(
        _DATA, "CLAIM", "Keep what the job writes on this claim.  [default: gpujob-outputs]",
        "spec.outputs.claim", REPLACES, goes_with_files=True,
        implies=lambda claim: {"spec.outputs.disabled": None} if claim else {},
    )] = None,
    no_outputs: Annotated[bool | None, JobOption(
        _DATA, "", "Keep nothing: the folder of --code goes with its pod.",
        "spec.outputs.disabled", REPLACES, goes_with_files=True,
    )] = None,

    max_retry: Annotated[int | None, JobOption(
        _FAULTS, "N", "Restarts after a failure.  [default: 0]",
        "spec.maxRetry", REPLACES,
    )] = None,
    restart_in_place: Annotated[bool | None, JobOption(
        _FAULTS, "", "Keep the pods, and restart their processes.",
        "spec.recovery.mode", REPLACES, lambda keep: "InPlace" if keep else "Recreate",
    )] = None,
    preload: Annotated[str | Sequence[str] | None, JobOption(
        _FAULTS, "MODULE", "With --restart-in-place: import this ahead, or nothing with ''.",
        "spec.recovery.preload", REPLACES, lambda modules: [*filter(None, modules)],
    )] = None,
    spares: Annotated[int | None, JobOption(
        _FAULTS, "N", "Keep this many more pods warm, to take over a lost rank.",
        "spec.recovery.spares", REPLACES, implies=_in_place,
    )] = None,
    min_replicas: Annotated[int | None, JobOption(
        _FAULTS, "N", "Go on with as few pods as this, and grow back.",
        "spec.recovery.minReplicas", REPLACES, least=1, implies=_in_place,
    )] = None,
    peer_timeout: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "A pod that its peers cannot reach for this long is lost.",
        "spec.recovery.peerTimeout", REPLACES, _duration, implies=_in_place,
    )] = None,
    hold_on_failure: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "With no retry left, keep the pods this long for `restart --code`.",
        "spec.recovery.holdOnFailure", REPLACES, _duration, implies=_in_place, goes_with_dev=False,
    )] = None,
    stall_timeout: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "It has hung once it has neither logged nor advanced for this long.",
        "spec.stallTimeout", REPLACES, _duration, goes_with_dev=False,
    )] = None,
    idle_timeout: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "Suspend it once it has had no session and no work for this long.",
        "spec.idleTimeout", REPLACES, _duration,
    )] = None,
    deadline: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "Fail the job after this long, such as 12h.",
        "spec.activeDeadlineSeconds", REPLACES, lambda length: math.ceil(_seconds(length)),
    )] = None,
    ttl: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "Delete the job this long after it finishes, such as 7d.",
        "spec.ttlSecondsAfterFinished", REPLACES, lambda length: math.ceil(_seconds(length)),
    )] = None,
    notify: Annotated[str | None, JobOption(
        _FAULTS, "NAME", "Post to this listed destination if it ends, is held or keeps failing.",
        "spec.notify", REPLACES,
    )] = None,
    stop_signal: Annotated[str | None, JobOption(
        _FAULTS, "SIGNAL", "What every rank gets before a planned stop.  [default: SIGTERM]",
        "spec.stop.signal", REPLACES, lambda signal: f"SIG{signal.upper().removeprefix('SIG')}",
    )] = None,
    stop_grace: Annotated[str | float | None, JobOption(
        _FAULTS, "DURATION", "How long the ranks then have to save.  [default: 30s]",
        "spec.stop.gracePeriod", REPLACES, _duration,
    )] = None,

    after: Annotated[Collection[str | GpuJob | Mapping[str, str]] | None, JobOption(
        _ORDER, "JOB", "A job or a sweep that must succeed first.",
        "spec.after", adds_by("job"), _predecessors, completes="jobs",
    )] = None,

    queue: Annotated[str | None, JobOption(
        _SHARED, "NAME", "A queue of Kueue, Volcano, KAI or YuniKorn.",
        "spec.queue", REPLACES,
    )] = None,
    priority_class: Annotated[str | None, JobOption(
        _SHARED, "NAME", "The pods' priority class.",
        "spec.priorityClassName", REPLACES,
    )] = None,
    node_selector: Annotated[Mapping[str, str] | None, JobOption(
        _SHARED, "KEY=VALUE", "A label that the nodes must have.",
        "spec.nodeSelector", ADDS,
    )] = None,
    toleration: Annotated[str | Sequence[str] | None, JobOption(
        _SHARED, "KEY[=VALUE][:EFFECT]",
        "A taint that the nodes may have. A part left out matches any.",
        "spec.tolerations", ADDS, _tolerations,
    )] = None,
    runtime_class: Annotated[str | None, JobOption(
        _SHARED, "NAME", "The pods' runtime class, such as nvidia.",
        "spec.runtimeClassName", REPLACES,
    )] = None,
    service_account: Annotated[str | None, JobOption(
        _SHARED, "NAME", "The pods' service account.",
        "spec.serviceAccountName", REPLACES,
    )] = None,
    image_pull_secret: Annotated[str | Sequence[str] | None, JobOption(
        _SHARED, "NAME", "A Secret to pull the image with.",
        "spec.imagePullSecrets", ADDS, _references,
    )] = None,
    annotation: Annotated[Mapping[str, str] | None, JobOption(
        _SHARED, "KEY=VALUE", "An annotation for the pods.",
        "spec.podAnnotations", ADDS,
    )] = None,
    capability: Annotated[str | Sequence[str] | None, JobOption(
        _SHARED, "NAME", "A Linux capability for the command, such as IPC_LOCK.",
        "spec.capabilities", ADDS, _capabilities,
    )] = None,
    run_as_user: Annotated[int | None, JobOption(
        _SHARED, "UID", "Any but 0 also meets the restricted Pod Security level.",
        "spec.securityContext.runAsUser", REPLACES,
        implies=lambda uid: {"spec.securityContext.runAsNonRoot": True if uid else None},
    )] = None,

    **spec: Any,
) -> GpuJob:
    # fmt: on
    """Describe a job of `replicas` like pods, each with `gpus` GPUs. Raises `InvalidJob`.

    `command` and `env` reach the process as they are: Kubernetes expands no `$(VAR)` in them.
    `command` may be a function, which every rank calls with `args`: see `Client.result`. `code`
    is packed at once, and sent by `submit`.

    With `like`, whatever is not given is as in that job. An empty value such as `after=[]` clears
    a field, and so does its name in `unset`, where `"env=DEBUG"` removes one entry. The job
    starts with no outputs, or with `resume` from a copy of those of `like`.

    Any field of the spec goes by its snake_case name, such as `max_disruptions=3`. The flags of
    `gpujob run` are these arguments:
    """
    arguments = dict(locals())  # First, while the arguments are the only locals.
    from gpujob.sdk.define.build import build_job

    return build_job(**arguments)


def job_options() -> list[JobOption]:
    """The arguments of `job` that are also flags of `gpujob run`, for a front end to offer."""
    return list(vars(job)["options"])
