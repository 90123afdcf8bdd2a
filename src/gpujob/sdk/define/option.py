"""What one row of the table of options holds. `gpujob.sdk.define.options` has the rows."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast, get_args, get_origin

from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.sdk.arguments import LISTS, checked, members

F = TypeVar("F", bound=Callable[..., Any])

Form = Literal["switch", "integer", "text", "list", "pairs", "named lists"]


class Rerun(NamedTuple):
    """What a new value does to the one that a job inherits, under `rerun` and `like`."""

    adds: bool
    key: str = ""


REPLACES = Rerun(adds=False)
ADDS = Rerun(adds=True)
"""In a rerun, a list gains the entries that it lacks, and a mapping the new keys and values."""


def adds_by(key: str) -> Rerun:
    """As `ADDS`, but a new entry takes the place of the old one that has the same `key`."""
    return Rerun(adds=True, key=key)


@dataclass(frozen=True)
class JobOption:
    """An argument of `gpujob.job` that is also a flag of `run` and a key of `[tool.gpujob]`."""

    section: str
    """The heading that `--help` shows it under."""
    metavar: str
    help: str
    field: str
    """Where in the job its value goes, such as `spec.stop.signal`."""
    rerun: Rerun
    parse: Callable[[Any], object] = lambda value: value
    """Turns the argument into the field's value, or raises ValueError."""
    _: KW_ONLY
    implies: Callable[[Any], Mapping[str, object]] = lambda _: {}
    """Other fields to set, given the argument, or None if it is cleared. None removes a field."""
    owns: Callable[[Object], object] = lambda _: True
    """Which entries of a list that several options fill are this one's to clear."""
    flag: str = ""
    """Without its dashes. By default the argument's name, with hyphens."""
    short: str = ""
    """A letter that stands for the flag."""
    least: int = 0
    """The smallest integer that the flag takes."""
    is_path: bool = False
    """Whether it names a local file or folder. In `[tool.gpujob]` that starts from the file."""
    has_lines: bool = False
    """Whether `[tool.gpujob]` may give it as a list of lines."""
    goes_with_files: bool = False
    """Whether `run -f` takes it."""
    goes_with_dev: bool = True
    """Whether `dev` takes it. A dev box's command only waits, so options about that do not."""
    completes: Literal["jobs", "plugins", ""] = ""
    """What Tab offers for it."""
    name: str = ""
    """The argument's name. This and `form` are read from the signature."""
    form: Form = "text"
    """How a command line gives it. The flag of a list, of pairs or of named lists may repeat."""

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.field.split("."))

    @property
    def repeats(self) -> bool:
        return self.form in ("list", "pairs", "named lists")


class _WrongType(InvalidJob, TypeError):
    """A `TypeError` that is also an `InvalidJob`, which callers of `job` catch for any mistake."""

    def __init__(self, text: str) -> None:
        super().__init__(Mistake((), text))


def declares_options(function: F) -> F:
    """Collects the `JobOption`s of a function's annotations, as its attribute `options`.

    The function's arguments get checked, a flag's own name works as a keyword, and `help()` shows
    the plain types and each option's text.
    """
    signature = inspect.signature(function)
    rows = [p for p in signature.parameters.values() if get_origin(p.annotation) is Annotated]
    options = [*map(_completed, rows)]
    by_flag = {option.flag.replace("-", "_"): option.name for option in options}
    with_checks = checked(function, _WrongType)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        renamed = {by_flag.get(key, key): value for key, value in kwargs.items()}
        for key in kwargs if len(renamed) < len(kwargs) else ():
            if by_flag.get(key, key) != key and by_flag[key] in kwargs:
                raise _WrongType(f"{function.__name__}(): give {key} or {by_flag[key]}, not both")
        return with_checks(*args, **renamed)

    plain = [
        p.replace(annotation=get_args(p.annotation)[0]) if p in rows else p
        for p in signature.parameters.values()
    ]
    lines = (f"- `{option.name}`: {option.help}" for option in options)
    call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    vars(call).update(options=options, __signature__=signature.replace(parameters=plain))
    return cast(F, call)


def _completed(parameter: inspect.Parameter) -> JobOption:
    option: JobOption = get_args(parameter.annotation)[1]
    flag = option.flag or parameter.name.replace("_", "-")
    form = _form(parameter.annotation)
    return dataclasses.replace(option, name=parameter.name, flag=flag, form=form)


def _form(hint: Any) -> Form:
    kinds = members(hint)
    if Mapping in kinds and get_origin(kinds[Mapping][1]) in LISTS:
        return "named lists"
    if not kinds.keys().isdisjoint(LISTS):
        return "list"
    if Mapping in kinds:
        return "pairs"
    if bool in kinds:
        return "switch"
    return "integer" if kinds.keys() == {int, NoneType} else "text"
