"""A sweep: one ordinary job for each combination of some parameters."""

import itertools
import json
import math
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Number

import msgspec
from msgspec.structs import asdict, replace

from gpujob.api.draft import literal
from gpujob.api.facts import sweeps
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.sequence import Concurrency
from gpujob.api.types.spec import Spec
from gpujob.files.jobs import load as load_document
from gpujob.sdk.arguments import as_plain, checked
from gpujob.sdk.define import shell_text
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.define.functions import calls

MAX_JOBS = 10_000
_FILLED = ("command", "env", "setup", "image")
"""The fields of the spec in which a placeholder is replaced."""


@checked
def sweep(
    job: GpuJob, parameters: Mapping[str, Iterable[object]], *, max_parallel: int | None = None
) -> list[GpuJob]:
    """Copy a short-form job for each combination, as `<name>-0` and so on. Raises `InvalidJob`.

    `{NAME}` in the command, the variables, `setup` and the image becomes each of that parameter's
    values in turn, the last parameter's fastest. `${NAME}` and `{{NAME}}` stay as they are. In a
    function's `args`, a string that is only `{NAME}` becomes the value with its own type.
    At most `max_parallel` of the jobs have pods at once.
    """
    choices = {name: _choices(name, values) for name, values in parameters.items()}
    if not choices or (size := math.prod(map(len, choices.values()))) > MAX_JOBS:
        problem = f"{size:,} combinations are too many" if choices else "no parameter is given"
        raise InvalidJob(Mistake(("sweep",), f"{problem}; a sweep has 1 to {MAX_JOBS:,} jobs"))
    fields = {field for name in choices for field in _fields_with(job, name)}
    name = job.name or f"{job.metadata.generate_name}{secrets.token_hex(3)[:5]}"
    if max_parallel is not None:
        job = replace(job, spec=replace(job.spec, concurrency=Concurrency(name, max_parallel)))
    jobs = []
    for number, values in enumerate(itertools.product(*choices.values())):
        chosen = dict(zip(choices, values, strict=True))
        texts = {key: _text(job, key, value) for key, value in chosen.items()}
        metadata = replace(job.metadata, name=f"{name}-{number}", generate_name="")
        member = replace(job, metadata=metadata, spec=_filled(job.spec, chosen, texts))
        jobs.append(sweeps.as_member(member, name, size, texts, sorted(fields)))
    load_document(msgspec.json.decode(msgspec.json.encode(jobs[-1])))  # Its name is the longest.
    return jobs


def _placeholder(names: Collection[str]) -> str:
    """A pattern for `{NAME}`, but not for a shell's `${NAME}` or a template's `{{NAME}}`."""
    name = "|".join(map(re.escape, names))
    return rf"(?<!\$)(?!(?<=\{{)\{{(?:{name})\}}\}})\{{({name})\}}"


def _choices(name: str, values: Iterable[object]) -> list[object]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"the values of the parameter {name} must be a list, not {values!r}")
    if not (choices := list(itertools.islice(values, MAX_JOBS + 1))):
        raise _refusal(name, "has no values")
    return choices


def _text(job: GpuJob, name: str, value: object) -> str:
    """The value as Python writes it, but with NumPy's arrays as lists and paths as text."""
    with suppress(TypeError):
        if isinstance(value, list | tuple | dict) or hasattr(value, "tolist"):
            return str(value if isinstance(value, Number) else as_plain(value))
        if not (
            isinstance(value, bytes) or callable(value) or str(value) == object.__repr__(value)
        ):
            return str(value)
    if calls.is_function(job):  # It gets the value itself, and the text is only for tables.
        return str(getattr(value, "__name__", value))
    raise TypeError(f"the parameter {name} takes text, numbers and lists, not {value!r}")


def _fields_with(job: GpuJob, name: str) -> list[str]:
    """The fields that have this parameter's placeholder. Raises if it would not take effect."""
    spec, placeholder = job.spec, re.compile(_placeholder([name]))
    fields = [f for f, value in asdict(spec).items() if any(map(placeholder.search, _texts(value)))]
    if others := [field for field in fields if field not in _FILLED]:
        where = "the command, the variables, setup and the image"
        raise _refusal(name, f"{{{name}}} is in {others[0]}, but is replaced only in {where}")
    for entry in spec.env:
        for data in Staged.of(entry).variables.values():
            key = entry["name"]
            if key not in calls.VARIABLES and placeholder.search(os.fsdecode(data.get(key, b""))):
                problem = f"{{{name}}} is in the secret variable {key}, which all the jobs share"
                raise _refusal(name, f"{problem}; give that variable with --env")
    shells = [spec.setup or "", *(spec.command[n] for n in shell_text.positions(spec.command))]
    is_set = spec.env_from or any(variable["name"] == name for variable in spec.env)
    if not is_set and shell_text.reads_unset("\n".join(shells), name):
        advice = f"write {{{name}}}, or add --env '{name}={{{name}}}'"
        raise _refusal(name, f"the shell reads ${name}, which nothing sets; {advice}")
    if not fields:
        problem = f"neither the command nor a variable has {{{name}}}, so its jobs would be alike"
        if calls.is_function(job):
            problem += f'; give the function args={{"{name}": "{{{name}}}"}}'
        elif any(f"{{{name}}}" in text for text in _texts([spec.command, spec.env])):
            problem += f"; ${{{name}}} and {{{{{name}}}}} are left as they are"
        raise _refusal(name, problem)
    return fields


def _texts(value: object) -> Iterator[str]:
    """Every string in a part of the spec."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _texts(asdict(value))
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _filled(spec: Spec, chosen: Mapping[str, object], texts: Mapping[str, str]) -> Spec:
    """The spec with each placeholder replaced, in one pass: a value may look like one."""
    placeholder = _placeholder(texts)

    def fill(text: str, write: Callable[[re.Match[str]], str], *, expands: bool = True) -> str:
        escape: Callable[[str], str] = literal if expands else str
        return re.sub(placeholder, lambda found: escape(write(found)), text)

    def as_it_is(found: re.Match[str]) -> str:
        return texts[found[1]]

    def for_a_shell(found: re.Match[str]) -> str:
        try:
            return shell_text.escaped(texts[found[1]], found.string[: found.start()])
        except ValueError as error:
            advice = f"pass it with --env '{found[1]}={found[0]}', and write ${found[1]} there"
            raise _refusal(found[1], f"{error}; {advice}") from None

    def as_json(found: re.Match[str]) -> str:
        whole, part = found.groups()
        return literal(calls.as_json(chosen[whole]) if whole else json.dumps(texts[part])[1:-1])

    def variable(entry: Object) -> Object:
        if not entry.get("value"):
            return entry  # The very object, which may carry a secret value.
        if entry["name"] == calls.ARGS_VARIABLE:
            either = rf'(?<!\\)"{placeholder}"(?!:)|{placeholder}'
            return entry | {"value": re.sub(either, as_json, entry["value"])}
        return entry | {"value": fill(entry["value"], as_it_is)}

    shells = shell_text.positions(spec.command)
    words = (fill(w, for_a_shell if n in shells else as_it_is) for n, w in enumerate(spec.command))
    return replace(
        spec,
        command=tuple(words),
        env=tuple(map(variable, spec.env)),
        setup=spec.setup and fill(spec.setup, for_a_shell, expands=False),
        image=spec.image and fill(spec.image, as_it_is, expands=False),
    )


def _refusal(name: str, problem: str) -> InvalidJob:
    return InvalidJob(Mistake(("sweep", name), problem))
