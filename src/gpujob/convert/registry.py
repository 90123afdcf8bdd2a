"""Every kind of job that is read: the GpuJob, and each `Converter` in a module of this package."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from gpujob.api import names
from gpujob.api.model import Object
from gpujob.api.validation.document import as_submitted
from gpujob.convert.base import Conversion, Converter

GPUJOB = Converter(
    names.KIND, (names.API_VERSION,), names.KIND, lambda job, _: Conversion(as_submitted(job), [])
)


@cache
def converters() -> tuple[Converter, ...]:
    package = import_module(__name__.rpartition(".")[0])
    modules = iter_modules(package.__path__, f"{package.__name__}.")
    values = (value for module in modules for value in vars(import_module(module.name)).values())
    return tuple(dict.fromkeys([GPUJOB, *(v for v in values if isinstance(v, Converter))]))


def converter_for(document: Object) -> Converter | None:
    version, kind = document.get("apiVersion"), document.get("kind")
    return next((c for c in converters() if c.kind == kind and version in c.api_versions), None)


def kinds_in_words() -> str:
    """`GpuJob, batch Job` and so on, up to `or Volcano Job`."""
    *others, last = (converter.title for converter in converters())
    return f"{', '.join(others)} or {last}"
