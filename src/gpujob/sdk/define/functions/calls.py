"""The command and variables that call a function, and the way back for its result."""

import base64
import inspect
import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpujob.api.draft import literal
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.define.functions import runner
from gpujob.sdk.define.functions.source import module_of, refusal
from gpujob.sdk.errors import JobError

RESULT_LINE = re.compile(rf"{runner.RESULT_MARK} (\d+)/(\d+) <(.*)>$")
ARGS_VARIABLE = "GPUJOB_ARGS"
VARIABLES = ("GPUJOB_FUNCTION", ARGS_VARIABLE, "GPUJOB_RUNNER")
_MAX_VARIABLE = 120_000  # Linux starts no program with a variable of 128 KiB.
_START = "import os; exec(os.environ['GPUJOB_RUNNER'])"


def command_for(*, several_in_a_pod: bool) -> list[str]:
    launcher = ["torchrun", "--no-python"] if several_in_a_pod else []
    return [*launcher, "python3", "-c", _START]


def variables_for(function: Callable[..., object], args: Mapping[str, Any]) -> list[Object]:
    """Raises `InvalidJob`."""
    source = module_of(function)
    try:
        inspect.signature(function).bind(**args)
        arguments = json.dumps(dict(args))
    except (TypeError, ValueError) as error:
        raise refusal(f"args must be JSON, and fit {function.__name__}: {error}") from None
    # Encoded, so that a sweep does not take an f-string's braces for its own.
    packed = base64.b64encode(zlib.compress(source.encode())).decode()
    for what, text in ("it, with the data that it uses,", packed), ("args", arguments):
        if len(text) > _MAX_VARIABLE:
            raise refusal(f"{what} may take {_MAX_VARIABLE:,} bytes; send more with code=")
    own = inspect.getsource(runner)
    values = zip(VARIABLES, (packed, arguments, own), strict=True)
    return [{"name": name, "value": literal(value)} for name, value in values]


def variables_for_args(args: Mapping[str, Any]) -> list[Object]:
    """The variables that give a job's function other arguments."""
    return [{"name": ARGS_VARIABLE, "value": literal(as_json(dict(args)))}]


def as_json(value: object) -> str:
    return json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))


def is_function(job: GpuJob) -> bool:
    return _START in job.spec.command


def require_function(job: GpuJob) -> None:
    if not is_function(job):
        raise JobError(f"{job.name} runs a command and not a function, so it has no result")


def result_in(job: GpuJob, lines: Sequence[str]) -> Any:
    """Of the last run: one pod's log may hold several."""
    pieces = [found for line in lines if (found := RESULT_LINE.search(line))]
    last = pieces[-int(pieces[-1][2]) :] if pieces else []
    if not last or [int(piece[1]) for piece in last] != list(range(1, int(last[-1][2]) + 1)):
        raise JobError(
            f"{job.name} has succeeded, but rank 0's log holds no result: its pod is gone, or "
            "the function did not return"
        )
    return json.loads("".join(piece[3] for piece in last))
