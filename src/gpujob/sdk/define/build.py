"""What needs no cluster: jobs from arguments or from files, and the objects they produce."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpujob.api.draft import literal
from gpujob.api.model import InvalidJob, Mistake, Object, fingerprint
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.validation.document import suggestion
from gpujob.api.validation.metadata import with_example_name
from gpujob.convert import Find, find_nothing
from gpujob.files import LoadedJob, read_as_converted, read_jobs
from gpujob.files.jobs import load as load_document
from gpujob.manifests import JobManifests
from gpujob.sdk.arguments import checked, checked_as_job
from gpujob.sdk.define import flags
from gpujob.sdk.define.code import staging
from gpujob.sdk.define.derive import document_like
from gpujob.sdk.define.functions import calls
from gpujob.sdk.jobs.runtimes import cluster_lookup
from gpujob.sdk.warn import warn

LOCAL_IMAGE = "gpujob.invalid/local"
"""The image of a job that names none. Only a local cluster, which pulls nothing, can run it."""

_DEFAULTS = Spec(image=LOCAL_IMAGE, gpus=0, replicas=1)
_LONGEST_STEM = 24  # Leaves room for a task's name and an index in the pods' names.
_SCRIPT = re.compile(r"([\w.-]+)\.(?:py|sh)")

# The specs that `job` or `load` has warned of, so that submitting one does not warn again.
_warned_of: set[str] = set()


@checked_as_job
def job(
    command: Sequence[str] | Callable[..., object] = (),
    *,
    name: str | None = None,
    image: str | None = None,
    gpus: int | None = None,
    replicas: int | None = None,
    plugins: Collection[str] | Mapping[str, Sequence[str]] = (),
    env: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    gpu_resource: str | None = None,
    cpu: str | int | float | None = None,
    memory: str | int | None = None,
    workdir: str | None = None,
    node_selector: Mapping[str, str] | None = None,
    toleration: str | Sequence[str] = (),
    service_account: str | None = None,
    image_pull_secret: str | Sequence[str] = (),
    runtime_class: str | None = None,
    run_as_user: int | None = None,
    queue: str | None = None,
    priority_class: str | None = None,
    label: Mapping[str, str] | None = None,
    deadline: str | float | None = None,
    stall_timeout: str | float | None = None,
    after: Collection[str | GpuJob | Mapping[str, str]] = (),
    code: str | os.PathLike[str] | None = None,
    setup: str | None = None,
    volume: str | Sequence[str] = (),
    secret: str | Sequence[str] = (),
    secret_env: str | Sequence[str] | Mapping[str, str] = (),
    args: Mapping[str, Any] | None = None,
    like: GpuJob | None = None,
    restart_in_place: bool | None = None,
    preload: str | Sequence[str] | None = None,
    stop_signal: str | None = None,
    stop_grace: str | float | None = None,
    **spec: Any,
) -> GpuJob:
    """A job of `replicas` like pods (1), each with `gpus` GPUs (0). Raises `InvalidJob`.

    `command` and `env` reach the process as they are: Kubernetes expands no `$(VAR)` in them.
    The flags of `gpujob run` are arguments of the same name, and any other field of the spec goes
    by its snake_case name, such as `max_retry=3`.

    `command` may be a function, which every rank calls with `args`: see `Client.result`. `code`
    is packed at once, and sent by `submit`. With `like`, what is not given is as in that job.
    """
    if not isinstance(plugins, Mapping):
        plugins = dict.fromkeys(plugins, ())
    stem = _stem([getattr(command, "__name__", "")] if callable(command) else command)
    if callable(command):
        env = {**(env or {}), **calls.variables_for(command, args or {})}
        several = (gpus or 0) > 1 or "PET_NPROC_PER_NODE" in env
        command = calls.command_for(several_in_a_pod=several and "pytorch" in plugins)
    elif args is not None:
        raise TypeError("args need a function; a command's arguments are words of the command")
    packed = (like and like.spec.code) if code is None else staging.stage_code(code)
    requests = {
        k: flags.quantity(v) for k, v in {"cpu": cpu, "memory": memory}.items() if v is not None
    }
    short_form = {
        "image": _image_of(after) if image is None and not like else image,
        "command": [literal(word) for word in command] or None,
        "gpus": gpus,
        "gpuResource": gpu_resource,
        "replicas": replicas,
        "plugins": dict(plugins) or None,
        "env": _variables(env or {}, secret_env) or None,
        "envFrom": [{"secretRef": {"name": n}} for n in dict.fromkeys(flags.each(secret))] or None,
        "volumes": flags.parse_volumes(flags.each(volume)) or None,
        "code": packed,
        "setup": setup,
        "resources": {"requests": requests} if requests else None,
        "workingDir": workdir,
        "nodeSelector": dict(node_selector or {}) or None,
        "tolerations": [flags.parse_toleration(text) for text in flags.each(toleration)] or None,
        "serviceAccountName": service_account,
        "imagePullSecrets": [{"name": secret} for secret in flags.each(image_pull_secret)] or None,
        "runtimeClassName": runtime_class,
        "securityContext": None if run_as_user is None else flags.user_context(run_as_user),
        "queue": queue,
        "priorityClassName": priority_class,
        "activeDeadlineSeconds": None if deadline is None else flags.deadline_seconds(deadline),
        "stallTimeout": flags.duration(stall_timeout),
        "stop": flags.stop(stop_signal, stop_grace),
        "recovery": flags.recovery(restart_in_place, preload) or None,
        "after": [*map(_predecessor, after)] or None,
    }
    changes = _plain(flags.merged(short_form, {_camel_case(k): v for k, v in spec.items()}))
    like = like or GpuJob(metadata=Metadata(generate_name=f"{stem}-"), spec=_DEFAULTS)
    document = document_like(like, name, {**(labels or {}), **(label or {})}, changes)
    try:
        built, _, remarks = load_document(_plain(document))
    except InvalidJob as invalid:
        raise InvalidJob(*(_as_argument(mistake, spec) for mistake in invalid.mistakes)) from None
    _warn(built, remarks)
    return staging.restore(built, like, short_form, spec)


@checked
def load(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[GpuJob]:
    """The jobs in files and folders, as GpuJobs. Raises `FileError`.

    The keywords name the cluster to ask for a TrainJob's runtime, if the files lack it.
    """
    loaded = read_jobs(sources, cluster_lookup(kubeconfig, context, namespace))
    for entry in loaded:
        _warn(entry.job, entry.warnings)
    return [entry.job for entry in loaded]


@checked
def validate(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[LoadedJob]:
    """As `load`, but each `job` comes with its `warnings` as a list, and none is issued."""
    return read_jobs(sources, cluster_lookup(kubeconfig, context, namespace))


@checked
def convert_files(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[Object]:
    """As `load`, but dicts with only the fields that were written. Other objects pass through."""
    documents, loaded = read_as_converted(sources, cluster_lookup(kubeconfig, context, namespace))
    for entry in loaded:
        _warn(entry.job, entry.warnings)
    return documents


@checked
def render(job: GpuJob, *, gang: str = "none", namespace: str | None = None) -> Iterator[Object]:
    """Every object that the job would produce, in its own namespace or else in `namespace`."""
    from gpujob.sdk.registries import GANGS

    if gang not in GANGS:
        raise ValueError(f"gang is {gang!r}, which is not one of {', '.join(GANGS)}")
    job = with_example_name(job)
    metadata = replace(job.metadata, namespace=job.namespace or namespace or "")
    return iter(JobManifests(replace(job, metadata=metadata)).render(gang))


def as_document(job: GpuJob | Mapping[str, Any], find: Find = find_nothing) -> Object:
    """What to send to the API server. Raises `InvalidJob`."""
    document = _plain(job if isinstance(job, GpuJob) else dict(job))
    _, submitted, remarks = load_document(document, find)
    if not (isinstance(job, GpuJob) and fingerprint(job.spec) in _warned_of):
        for remark in remarks:
            warn(remark)
    return submitted


def _as_argument(mistake: Mistake, arguments: Iterable[str]) -> Mistake:
    """A misspelt keyword is told the nearest keyword, and not the nearest field."""
    for name in arguments:
        field = _camel_case(name)
        if mistake.path == ("spec", field) and field not in Spec.__struct_encode_fields__:
            known = [*inspect.signature(job).parameters, *Spec.__struct_fields__]
            return Mistake(mistake.path, f"there is no argument {name}{suggestion(name, known)}")
    return mistake


def _predecessor(job: str | GpuJob | Mapping[str, str]) -> object:
    if isinstance(job, Mapping):
        return job
    return {"job": job if isinstance(job, str) else job.name}


def _image_of(after: Collection[object]) -> str | None:
    return next((job.spec.image for job in after if isinstance(job, GpuJob)), None)


def _variables(
    env: Mapping[str, str], secret_env: str | Sequence[str] | Mapping[str, str]
) -> list[Object]:
    hidden = [secret_env] if isinstance(secret_env, str) else secret_env
    if both := next((name for name in hidden if name in env), None):
        raise InvalidJob(Mistake(("secret_env",), f"{both} is in env too; give it once"))
    plain = [{"name": name, "value": literal(value)} for name, value in env.items()]
    return [*plain, *staging.stage_variables(hidden)]


def _warn(job: GpuJob, remarks: Iterable[Mistake | str]) -> None:
    for remark in remarks:
        warn(remark)
        _warned_of.add(fingerprint(job.spec))


def _plain(value: object) -> Object:
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])
    except UnicodeEncodeError as error:
        raise InvalidJob(Mistake((), f"{error.object!a} is not valid UTF-8")) from None


def _camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def _stem(command: Sequence[str]) -> str:
    """`train` for `python src/train.py`: a name that tells a user's jobs apart."""
    files = [word.rpartition("/")[2] for word in command]
    scripts = [match[1] for file in files if (match := _SCRIPT.fullmatch(file))]
    word = next(iter(scripts + files), "").lower()
    # A Service is named after the job, and must begin with a letter.
    stem = re.sub("[^a-z0-9]+", "-", word).lstrip("-0123456789")
    return stem[:_LONGEST_STEM].rstrip("-") or "job"
