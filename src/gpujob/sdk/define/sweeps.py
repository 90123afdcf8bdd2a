"""A sweep: one ordinary job for each combination of some parameters."""

import itertools
import json
import math
import re
import secrets
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from gpujob.api.draft import literal
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.names import PARAMETERS_ANNOTATION, SWEEP_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.sequence import Concurrency
from gpujob.files.jobs import load as load_document
from gpujob.sdk.arguments import checked
from gpujob.sdk.define.functions import calls

MAX_JOBS = 10_000


@checked
def sweep(
    job: GpuJob, parameters: Mapping[str, Iterable[object]], *, max_parallel: int | None = None
) -> list[GpuJob]:
    """Copies of a short-form job, named `<name>-0` and so on. Raises `InvalidJob`.

    `{NAME}` in the command and in variables' values becomes each of that parameter's values in
    turn, the last parameter's fastest. At most `max_parallel` of the jobs have pods at once.
    In a function's `args`, a string that is only `{NAME}` becomes the value with its own type.
    """
    choices = {name: _choices(job, name, values) for name, values in parameters.items()}
    if not choices or (size := math.prod(map(len, choices.values()))) > MAX_JOBS:
        problem = f"{size:,} combinations are too many" if choices else "no parameter is given"
        raise InvalidJob(Mistake(("sweep",), f"{problem}; a sweep has 1 to {MAX_JOBS:,} jobs"))
    name = job.name or f"{job.metadata.generate_name}{secrets.token_hex(3)[:5]}"
    if max_parallel is not None:
        job = replace(job, spec=replace(job.spec, concurrency=Concurrency(name, max_parallel)))
    jobs = [
        _member(job, name, number, dict(zip(choices, values, strict=True)))
        for number, values in enumerate(itertools.product(*choices.values()))
    ]
    load_document(msgspec.json.decode(msgspec.json.encode(jobs[-1])))  # Its name is the longest.
    return jobs


def _choices(job: GpuJob, name: str, values: Iterable[object]) -> list[object]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"the values of the parameter {name} must be a list, not {values!r}")
    choices = list(itertools.islice(values, MAX_JOBS + 1))
    texts = (*job.spec.command, *(variable.get("value", "") for variable in job.spec.env))
    if not any(f"{{{name}}}" in text for text in texts):
        problem = f"neither the command nor a variable has {{{name}}}, so its jobs would be alike"
        if calls.is_function(job):
            problem += f'; give the function args={{"{name}": "{{{name}}}"}}'
    elif not choices:
        problem = "has no values"
    else:
        return choices
    raise InvalidJob(Mistake(("sweep", name), problem))


def _member(job: GpuJob, sweep_name: str, number: int, chosen: dict[str, object]) -> GpuJob:
    values = {name: str(value) for name, value in chosen.items()}
    # One pass, so that a value which looks like a placeholder stays as it is.
    placeholder = re.compile(r"\{(" + "|".join(map(re.escape, values)) + r")\}")

    def filled(text: str) -> str:
        return placeholder.sub(lambda found: literal(values[found[1]]), text)

    def as_json(found: re.Match[str]) -> str:
        whole, part = found.groups()
        if whole:
            return literal(json.dumps(chosen[whole], default=_plain))
        return literal(json.dumps(values[part])[1:-1])

    def filled_json(text: str) -> str:
        return re.sub(rf'(?<!\\)"{placeholder.pattern}"(?!:)|{placeholder.pattern}', as_json, text)

    def variable(entry: Object) -> Object:
        fill = filled_json if entry["name"] == calls.ARGS_VARIABLE else filled
        return entry | {"value": fill(entry["value"])} if "value" in entry else entry

    metadata = replace(
        job.metadata,
        name=f"{sweep_name}-{number}",
        generate_name="",
        labels=job.metadata.labels | {SWEEP_LABEL: sweep_name},
        annotations=job.metadata.annotations
        | {PARAMETERS_ANNOTATION: msgspec.json.encode(values).decode()},
    )
    command, env = tuple(map(filled, job.spec.command)), tuple(map(variable, job.spec.env))
    return replace(job, metadata=metadata, spec=replace(job.spec, command=command, env=env))


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's numbers; paths.
