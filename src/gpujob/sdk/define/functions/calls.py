"""The command and variables that call a function, and the way back for its result."""

import base64
import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.define.code.staging import stage_variables
from gpujob.sdk.define.functions import rebuild, runner
from gpujob.sdk.define.functions.pickling import FunctionPickler, pickled_alone
from gpujob.sdk.define.functions.source import CannotSend, home_of
from gpujob.sdk.errors import JobError

RESULT_LINE = re.compile(rf"{runner.RESULT_MARK} (\d+)/(\d+) <(.*)>$")
ARGS_VARIABLE = runner.PLACEHOLDERS
VARIABLES = (runner.RUNNER, runner.REBUILD, runner.FUNCTION, runner.ARGUMENTS, ARGS_VARIABLE)
_START = "import os; exec(os.environ['GPUJOB_RUNNER'])"


def command_for(*, several_in_a_pod: bool) -> list[str]:
    launcher = ["torchrun", "--no-python"] if several_in_a_pod else []
    return [*launcher, "python3", "-c", _START]


def variables_for(function: Callable[..., object], args: Mapping[str, Any]) -> list[Object]:
    """Entries of `env` that carry the function and its arguments. Raises `InvalidJob`."""
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or inspect.ismethod(function):
        raise _refusal(f"{function!r} is not a plain function; write one with def, and give args")
    try:
        inspect.signature(function).bind(**args)
    except TypeError as error:
        raise _refusal(f"args must fit {inner.__name__}: {error}") from None
    pickler = FunctionPickler(home_of(inner))
    texts = {
        runner.RUNNER: inspect.getsource(runner),
        runner.REBUILD: inspect.getsource(rebuild),
        runner.FUNCTION: _packed(pickler, pickler.named(inner.__name__, function)),
        runner.ARGUMENTS: _packed_args(pickler, args),
    }
    return [*stage_variables(texts), _placeholders(args)]


def variables_for_args(job: GpuJob, args: Mapping[str, Any]) -> list[Object]:
    """Entries of `env` that give the job's function other arguments. Raises `InvalidJob`."""
    if all(variable["name"] != runner.ARGUMENTS for variable in job.spec.env):
        # Its runner would not look for them, and would call the function with its defaults.
        raise _refusal(f"an earlier release stored {job.name}; give its function along with args")
    for name, value in args.items():
        _alone(f"the argument {name}", value)
    text = rebuild.ALONE + _packed_args(FunctionPickler(_script()["__main__"]), args)
    return [*stage_variables({runner.ARGUMENTS: text}), _placeholders(args)]


def as_json(value: object) -> str:
    """A sweep's value, for `ARGS_VARIABLE`. The function gets it with its type."""

    def convert(other: Any) -> object:
        if type(other).__module__ == "numpy":  # As from `logspace`; the image may lack NumPy.
            return runner.to_json(other.tolist(), convert)
        pickled = _alone(f"the sweep's value {other!r}", other)
        return {f"{runner.TAG}pickle": base64.b64encode(pickled).decode()}

    return json.dumps(runner.to_json(value, convert))


def is_function(job: GpuJob) -> bool:
    return _START in job.spec.command


def require_function(job: GpuJob) -> None:
    if not is_function(job):
        raise JobError(f"{job.name} runs a command and not a function, so it has no result")


def result_in(job: GpuJob, lines: Sequence[str]) -> Any:
    """The value in these lines of a log. If the pod has run more than once, the last."""
    pieces = [found for line in lines if (found := RESULT_LINE.search(line))]
    last = pieces[-int(pieces[-1][2]) :] if pieces else []
    if not last or [int(piece[1]) for piece in last] != list(range(1, int(last[-1][2]) + 1)):
        raise JobError(
            f"{job.name} has succeeded, but rank 0's log holds no result: its pod is gone, or "
            "the function did not return"
        )
    return parse_result("".join(piece[3] for piece in last))


def parse_result(text: str) -> Any:
    return json.loads(text, object_hook=runner.from_json)


def _packed(pickler: FunctionPickler, value: object) -> str:
    try:
        return pickler.pack(value)
    except CannotSend as error:
        raise _refusal(str(error)) from None


def _packed_args(pickler: FunctionPickler, args: Mapping[str, Any]) -> str:
    return _packed(pickler, {n: pickler.named(f"the argument {n}", v) for n, v in args.items()})


def _placeholders(args: Mapping[str, Any]) -> Object:
    """The one plain variable, such as `{"lr": "{lr}"}`. Only a sweep's values show in the job."""
    found: dict[str, str] = {}

    def note(text: str) -> str:
        found.update((match[1], match[0]) for match in runner.PLACEHOLDER.finditer(text))
        return text

    for name, value in args.items():
        try:
            runner.map_strings(value, note)
        except RecursionError:
            raise _refusal(f"the argument {name} holds itself, or is nested too deeply") from None
    return {"name": ARGS_VARIABLE, "value": json.dumps(found, ensure_ascii=False)}


def _alone(what: str, value: object) -> bytes:
    """The value, pickled apart from the function, and so with none of the script's classes."""
    try:
        pickled = pickled_alone(value, _script())
    except Exception as error:
        raise _refusal(f"{what} cannot be sent: {error}") from None
    if pickled is None:
        raise _refusal(
            f"{what} holds a function or class of the script, which can only travel with the "
            "job's function; call gpujob.job with the function and this value in args"
        )
    return pickled


def _script() -> dict[str, dict[str, Any]]:
    return {"__main__": vars(sys.modules["__main__"])}


def _refusal(message: str) -> InvalidJob:
    return InvalidJob(Mistake(("function",), message))
