"""Finds the plugins that a job names or implies, and gives each its options."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, get_type_hints

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake
from gpujob.api.validation import suggestion
from gpujob.plugins.base import Plugin
from gpujob.plugins.env import Env
from gpujob.plugins.hcclrank import HcclRank
from gpujob.plugins.jax import Jax
from gpujob.plugins.mpi import Mpi
from gpujob.plugins.options import Arguments
from gpujob.plugins.pytorch import PyTorch
from gpujob.plugins.ray import Ray
from gpujob.plugins.ssh import Ssh
from gpujob.plugins.svc import Svc
from gpujob.plugins.tensorflow import TensorFlow

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_ENTRY_POINT_GROUP = "gpujob.plugins"

# In the order in which they edit a pod. Each comes after those that it implies or reads from.
_BUILT_IN: dict[str, type[Plugin]] = {
    "env": Env,
    "svc": Svc,
    "ssh": Ssh,
    "pytorch": PyTorch,
    "tensorflow": TensorFlow,
    "mpi": Mpi,
    "ray": Ray,
    "jax": Jax,
    "hcclrank": HcclRank,
}


def load_plugins(job: Job) -> dict[str, Plugin]:
    """By name, in the order in which they edit a pod. Raises `InvalidJob`."""
    order = [*_BUILT_IN, *sorted(job.spec.plugins.keys() - _BUILT_IN.keys())]
    plugins: dict[str, Plugin] = {}
    implied: dict[str, list[str]] = {}
    mistakes: list[Mistake] = []
    for name in reversed(order):  # So that all who imply a plugin have spoken before it is made.
        if name not in job.spec.plugins and name not in implied:
            continue
        try:
            plugins[name] = _make(job, name, implied.get(name, ()))
            for other, arguments in plugins[name].implies().items():
                if other not in _BUILT_IN:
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
    kind = _BUILT_IN.get(name) or _third_party(name)
    arguments = Arguments(get_type_hints(kind)["options"], job.tasks)
    mistakes = [Mistake((), f"as implied: {wrong.message}") for wrong in arguments.read(implied)]
    mistakes += arguments.read(job.spec.plugins.get(name, ()))
    if mistakes:
        raise InvalidJob(*mistakes)
    return kind(job, arguments.options())


def _under(name: str, mistakes: Iterable[Mistake]) -> list[Mistake]:
    return [Mistake(("spec", "plugins", name, *m.path), m.message) for m in mistakes]


def _third_party(name: str) -> type[Plugin]:
    installed = _installed()
    if name not in installed:
        known = [*_BUILT_IN, *installed]
        hint = suggestion(name, known) or f"; there are {', '.join(sorted(set(known)))}"
        raise InvalidJob(Mistake((), f"unknown plugin{hint}"))
    kind = installed[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Plugin)):
        raise TypeError(f"{installed[name].value} is not a subclass of gpujob.plugins.Plugin")
    return kind


@cache
def _installed() -> "dict[str, EntryPoint]":
    """Reads every installed package's metadata, so jobs with built-in plugins never come here."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=_ENTRY_POINT_GROUP)}
