"""Every scheduler and admission system: one for each module of `backends` and `admission`."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

import msgspec

from gpujob.api.job import Job
from gpujob.api.pods import reader
from gpujob.api.pods.record import Pod
from gpujob.gang import admission, backends
from gpujob.gang.admission import Admission
from gpujob.gang.backend import Backend
from gpujob.gang.kinds import Queues


def _modules(package: ModuleType) -> list[ModuleType]:
    return [import_module(m.name) for m in iter_modules(package.__path__, f"{package.__name__}.")]


BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in sorted((m.BACKEND for m in _modules(backends)), key=lambda b: b.preference)
}
ADMISSIONS: list[Admission] = [module.ADMISSION for module in _modules(admission)]
ADMISSION_LABELS = tuple(label for system in ADMISSIONS for label in system.job_labels)

_POD_READERS = tuple((system.pod_label, system.read_pod) for system in ADMISSIONS)


def admissions(job: Job) -> list[Admission]:
    return [system for system in ADMISSIONS if system.applies(job)]


def queues_of(title: str) -> Queues | None:
    """How to read the queues of the scheduler or admission system that `Waiting.system` names."""
    systems: list[Backend | Admission] = [*BACKENDS.values(), *ADMISSIONS]
    return next((system.queues for system in systems if system.title == title), None)


def read_pod(data: bytes | msgspec.Raw) -> Pod:
    """The pod's record, with what an admission system has marked on it."""
    return reader.read_pod(data, _POD_READERS)
