"""Turns the arguments of `gpujob.job` into a job, and a job into what is sent to the API server."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, cast

import msgspec

from gpujob.api.draft import literal
from gpujob.api.facts import sweeps
from gpujob.api.facts.outputs import folder_of
from gpujob.api.model import InvalidJob, Mistake, Object, fingerprint
from gpujob.api.names import GROUP
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.validation.document import parse_job, suggestion
from gpujob.convert import Find, find_nothing
from gpujob.files import read_env_file
from gpujob.files.jobs import load as load_document
from gpujob.sdk.define import batch_scripts
from gpujob.sdk.define.code import staging
from gpujob.sdk.define.derive import Draft
from gpujob.sdk.define.functions import calls
from gpujob.sdk.define.option import JobOption
from gpujob.sdk.define.options import job_options
from gpujob.sdk.jobs import outcome
from gpujob.sdk.warn import warn

LOCAL_IMAGE = "gpujob.invalid/local"
"""The image of a job that names none. Only a local cluster, which pulls nothing, can run it."""

_ENV_FILES = f"{GROUP}/env-files"
"""An annotation: the names of the `env_file`s, joined by slashes. A rerun's code omits them too."""

_BLANK = GpuJob(metadata=Metadata(), spec=Spec(image=LOCAL_IMAGE, gpus=0, replicas=1))
_LONGEST_STEM = 24  # Leaves room for a task's name and an index in the pods' names.
_SCRIPT = re.compile(r"([\w.-]+)\.(?:py|sh)")

# The specs that `job` or `load` has warned of, so that submitting one does not warn again.
_warned_of: set[str] = set()


def build_job(
    command: Sequence[str] | Callable[..., object],
    args: Mapping[str, object] | None,
    like: GpuJob | None,
    unset: str | Sequence[str],
    resume: bool,
    spec: Object,
    **arguments: Any,
) -> GpuJob:
    """The body of `gpujob.job`. `arguments` has a value, or None, for each of its options."""
    draft = Draft(like or _BLANK)
    for text in _each(unset):
        draft.unset(text)
    parts = [
        _command(draft, command, args, like),
        *_from_options(draft, arguments, inherits=like is not None),
        _resuming(like) if resume else {},
    ]
    for name, value in spec.items():
        if like and value in ("", (), [], {}) and name in Spec.__struct_fields__:
            draft.remove(("spec", _camel_case(name)))
        elif value is not None:
            parts.append({"spec": {_camel_case(name): value}})
    draft.apply(reduce(_combined, map(_plain, parts)))
    if "tasks" not in draft.document["spec"]:
        draft.document["spec"].setdefault("gpus", 0)  # The short form requires it.
    _settle_name(draft.document["metadata"], command)
    _settle_launcher(draft.document)

    try:
        built, _, remarks = load_document(draft.document)
    except InvalidJob as invalid:
        raise InvalidJob(*(_as_argument(mistake, spec) for mistake in invalid.mistakes)) from None
    if command or arguments["code"]:
        # Note which sizes the user chose. An inherited command comes with the size that was chosen
        # for it.
        sized = [n for n in ("replicas", "gpus") if not command or arguments[n] is not None]
        remarks += batch_scripts.check(built, arguments["code"], sized)
    if like and sweeps.loses_parameters(like, built):
        built = sweeps.outside_its_sweep(built)
    warn_once(built, remarks)
    return staging.restore(built, like, parts)


def as_document(job: GpuJob | Mapping[str, Any], find: Find = find_nothing) -> Object:
    """Check a job, and return what to send to the API server for it. Raises `InvalidJob`."""
    document = _plain(job if isinstance(job, GpuJob) else dict(job))
    _, submitted, remarks = load_document(document, find)
    if not (isinstance(job, GpuJob) and fingerprint(job.spec) in _warned_of):
        for remark in remarks:
            warn(remark)
    return submitted


def env_files_of(job: GpuJob) -> set[str]:
    """The names of the files that its variables came from, which its code must not include."""
    return {*filter(None, job.metadata.annotations.get(_ENV_FILES, "").split("/"))}


def warn_once(job: GpuJob, remarks: Iterable[Mistake | str]) -> None:
    """Issue a job's warnings now, and not again when it is submitted."""
    for remark in remarks:
        warn(remark)
        _warned_of.add(fingerprint(job.spec))


def _command(
    draft: Draft,
    command: Sequence[str] | Callable[..., object],
    args: Mapping[str, object] | None,
    like: GpuJob | None,
) -> Object:
    """The changes that make the job run this. A function that it had before is removed."""
    had_function = like is not None and calls.is_function(like)
    if command and had_function:
        draft.remove(("spec", "env"), lambda variable: variable["name"] in calls.VARIABLES)
    if callable(command):
        words = calls.command_for(several_in_a_pod=False)
        return {"spec": {"command": words, "env": calls.variables_for(command, args or {})}}
    if args is None:
        return {"spec": {"command": [*map(literal, command)]}} if command else {}
    if command or not (like and had_function):
        raise TypeError("args need a function; a command's arguments are words of the command")
    return {"spec": {"env": calls.variables_for_args(like, args)}}


def _resuming(like: GpuJob | None) -> Object:
    """The changes that make the job begin with a copy of this one's outputs."""
    if not (like and like.uid and (folder := folder_of(like))):
        problem = "keeps no outputs" if like and like.uid else "is not given, or not a stored one"
    elif not (outcome.is_over(like) or outcome.is_suspended(like)):
        problem = "may still be writing; suspend or terminate it first"
    else:
        return {"spec": {"outputs": {"resumeFrom": folder}}}
    raise InvalidJob(Mistake(("resume",), f"the job to resume from {problem}"))


def _from_options(draft: Draft, arguments: Object, *, inherits: bool) -> list[Object]:
    """The changes that the options ask for. What an empty value clears is removed at once."""
    _refuse_variables_given_twice(arguments)
    if arguments["outputs"] and arguments["no_outputs"]:
        raise InvalidJob(Mistake(("outputs",), "it cannot go with no_outputs"))
    values = dict(arguments)
    if not inherits and values["image"] is None:
        jobs = (job for job in values["after"] or () if isinstance(job, GpuJob))
        values["image"] = next((job.spec.image for job in jobs), None)
    if env_files := [*map(os.path.expanduser, _each(values["env_file"] or ()))]:
        values["env_file"] = _variables_from(env_files, arguments)
    annotations = draft.document["metadata"].get("annotations", {})
    names = {*filter(None, annotations.get(_ENV_FILES, "").split("/"))}
    names |= {Path(file).resolve().name for file in env_files}
    if values["code"]:
        values["code"] = staging.stage_code(values["code"], keep_home=names)
    parts: list[Object] = []
    if env_files and (values["env_file"] or values["code"]):
        parts.append({"metadata": {"annotations": {_ENV_FILES: "/".join(sorted(names))}}})
    for option in job_options():
        if (value := values[option.name]) is None:
            continue
        if inherits and _clears(option, value):
            draft.clear(option)
        else:
            parts += _changes(option, value)
    return parts


def _variables_from(files: list[str], arguments: Object) -> dict[str, str] | None:
    """Read `.env` files. A later one overrides an earlier, and `env` and `secret_env` both."""
    values = {name: value for file in files for name, value in read_env_file(file).items()}
    overridden = {*(arguments["env"] or ()), *_each(arguments["secret_env"] or ())}
    # In the form of `os.environ`'s values, so that they are sent as UTF-8 in any locale.
    return {n: os.fsdecode(v.encode()) for n, v in values.items() if n not in overridden} or None


def _refuse_variables_given_twice(arguments: Object) -> None:
    for name in _each(arguments["secret_env"] or ()):
        if name in (arguments["env"] or ()):
            raise InvalidJob(Mistake(("secret_env",), f"{name} is in env too; give it once"))


def _clears(option: JobOption, value: Any) -> bool:
    """Whether the value is empty. A list that replaces the old one needs no clearing."""
    return option.rerun.adds and not any(_each(value)) if option.repeats else value == ""


def _changes(option: JobOption, value: Any) -> list[Object]:
    """The parts of a document that an option's value stands for."""
    try:
        parsed = option.parse(_each(value) if option.repeats else value)
    except InvalidJob:
        raise
    except ValueError as error:
        raise InvalidJob(Mistake(option.path, str(error))) from None
    if option.rerun.adds and not parsed:
        return []
    parts = []
    for field, part in {option.field: parsed, **option.implies(value)}.items():
        for step in reversed(field.split(".")):
            part = {step: part}
        parts.append(cast(Object, part))
    return parts


def _combined(earlier: Object, later: Object, path: tuple[str, ...] = ()) -> Object:
    """Both, as with `cpu=2, resources={"limits": ...}`. Neither replaces the other in silence."""
    result = dict(earlier)
    for name, value in later.items():
        other = result.get(name)
        if other is None:
            result[name] = value
        elif isinstance(other, dict) and isinstance(value, dict):
            result[name] = _combined(other, value, (*path, name))
        elif isinstance(other, list) and isinstance(value, list):
            result[name] = [*other, *value]
        elif value not in (None, other):
            raise InvalidJob(Mistake((*path, name), "two arguments give it different values"))
    return result


def _settle_name(metadata: Object, command: Sequence[str] | Callable[..., object]) -> None:
    """Leave the job either a name, or a prefix from which the API server makes one."""
    if "name" in metadata:
        metadata.pop("generateName", None)
    else:
        words = [getattr(command, "__name__", "")] if callable(command) else command
        metadata.setdefault("generateName", f"{_stem(words)}-")


def _settle_launcher(document: Object) -> None:
    """Start a function once for each GPU of the merged job, if the pytorch plugin joins them."""
    with suppress(InvalidJob):  # The full check reports these mistakes.
        if calls.is_function(job := parse_job(document)):
            is_told = any(variable["name"] == "PET_NPROC_PER_NODE" for variable in job.spec.env)
            several = is_told or (job.spec.gpus or 0) > 1 or bool(job.spec.resource_claims)
            joined = "pytorch" in job.spec.plugins
            document["spec"]["command"] = calls.command_for(several_in_a_pod=several and joined)


def _as_argument(mistake: Mistake, arguments: Iterable[str]) -> Mistake:
    """For a misspelt keyword, suggest the nearest keyword and not the nearest field."""
    for name in arguments:
        field = _camel_case(name)
        if mistake.path == ("spec", field) and field not in Spec.__struct_encode_fields__:
            options = (option.name for option in job_options())
            known = [*options, "args", "like", "unset", "resume", *Spec.__struct_fields__]
            return Mistake(mistake.path, f"there is no argument {name}{suggestion(name, known)}")
    return mistake


def _each(values: Any) -> Any:
    """Wrap a single value in a list, since an option that may repeat also takes just one."""
    return [values] if isinstance(values, str | os.PathLike) else values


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
