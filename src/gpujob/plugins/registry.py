"""Finds the plugins that a job names or implies, and gives each its options."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, get_type_hints

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake
from gpujob.api.validation.document import suggestion
from gpujob.plugins.base import Plugin
from gpujob.plugins.built_in import BuiltIn, Framework
from gpujob.plugins.options import Arguments

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_ENTRY_POINT_GROUP = "gpujob.plugins"


def _discover() -> Iterator[tuple[str, type[BuiltIn]]]:
    for found in iter_modules(import_module(__package__).__path__):
        name = f"{__package__}.{found.name}"
        for kind in vars(import_module(name)).values():
            is_plugin = isinstance(kind, type) and issubclass(kind, BuiltIn)
            if is_plugin and kind.__module__ == name and kind not in (BuiltIn, Framework):
                yield found.name, kind


BUILT_IN = dict(sorted(_discover(), key=lambda entry: (entry[1].stage, entry[0])))
"""By name, in the order in which they edit a pod."""


def load_plugins(job: Job) -> dict[str, Plugin]:
    """The job's plugins by name, in the order in which they edit a pod. Raises `InvalidJob`."""
    order = [*BUILT_IN, *sorted(job.spec.plugins.keys() - BUILT_IN.keys())]
    plugins: dict[str, Plugin] = {}
    implied: dict[str, list[str]] = {}
    mistakes: list[Mistake] = []
    for name in reversed(order):  # So that all who imply a plugin have spoken before it is made.
        if name not in job.spec.plugins and name not in implied:
            continue
        try:
            plugins[name] = _make(job, name, implied.get(name, ()))
            for other, arguments in plugins[name].implies().items():
                if other not in BUILT_IN:
                    raise LookupError(f"it implies {other}, which is not built in")
                implied.setdefault(other, []).extend(arguments)
        except InvalidJob as invalid:
            mistakes[:0] = _under(name, invalid.mistakes)
        except (Exception, SystemExit) as error:  # Another party's code must cost only this job.
            message = f"cannot load the plugin: {type(error).__name__}: {error}"
            mistakes[:0] = _under(name, [Mistake((), message)])
    if mistakes:
        raise InvalidJob(*mistakes)
    return dict(reversed(plugins.items()))


def _make(job: Job, name: str, implied: Sequence[str]) -> Plugin:
    kind = BUILT_IN.get(name) or _third_party(name)
    arguments = Arguments(get_type_hints(kind)["options"], job.tasks)
    mistakes = [Mistake((), f"as implied: {wrong.message}") for wrong in arguments.read(implied)]
    mistakes += arguments.read(job.spec.plugins.get(name, ()))
    if mistakes:
        raise InvalidJob(*mistakes)
    return kind(job, arguments.options())


def _under(name: str, mistakes: Iterable[Mistake]) -> list[Mistake]:
    return [m.at(("spec", "plugins", name, *m.path)) for m in mistakes]


def _third_party(name: str) -> type[Plugin]:
    installed = _installed()
    if name not in installed:
        known = [*BUILT_IN, *installed]
        hint = suggestion(name, known) or f"; there are {', '.join(sorted(set(known)))}"
        raise InvalidJob(Mistake((), f"unknown plugin{hint}"))
    kind = installed[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Plugin)):
        raise TypeError(f"{installed[name].value} is not a subclass of gpujob.plugins.Plugin")
    return kind


@cache
def _installed() -> "dict[str, EntryPoint]":
    """Other packages' plugins. Finding them is slow, so built-in names are looked up first."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=_ENTRY_POINT_GROUP)}
