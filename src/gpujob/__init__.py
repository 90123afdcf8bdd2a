"""GPU and distributed training jobs on Kubernetes, or on a laptop.

    with gpujob.Client() as client:
        job = client.submit(gpujob.job(["python", "train.py"], image="trainer:1", gpus=8))
        for line in client.logs(job, follow=True):
            print(line)
        client.wait(job)

A name's module is imported when the name is first used, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpujob.api.model import InvalidJob
    from gpujob.api.resource import GpuJob
    from gpujob.api.status import Failure, Phase
    from gpujob.files import FileError
    from gpujob.kube import KubeError
    from gpujob.local import LocalCluster, LocalClusterError
    from gpujob.sdk.blocking import Client
    from gpujob.sdk.build import job, load
    from gpujob.sdk.client import AsyncClient
    from gpujob.sdk.errors import (
        ActionRefused,
        JobError,
        JobExists,
        JobFailed,
        JobNotFound,
        WaitTimeout,
    )
    from gpujob.sdk.logs import LogLine

__all__ = [
    "ActionRefused",
    "AsyncClient",
    "Client",
    "Failure",
    "FileError",
    "GpuJob",
    "InvalidJob",
    "JobError",
    "JobExists",
    "JobFailed",
    "JobNotFound",
    "KubeError",
    "LocalCluster",
    "LocalClusterError",
    "LogLine",
    "Phase",
    "WaitTimeout",
    "job",
    "load",
]

_MODULES = {
    "api.model": ["InvalidJob"],
    "api.resource": ["GpuJob"],
    "api.status": ["Failure", "Phase"],
    "files": ["FileError"],
    "kube": ["KubeError"],
    "local": ["LocalCluster", "LocalClusterError"],
    "sdk.blocking": ["Client"],
    "sdk.build": ["job", "load"],
    "sdk.client": ["AsyncClient"],
    "sdk.errors": [
        "ActionRefused",
        "JobError",
        "JobExists",
        "JobFailed",
        "JobNotFound",
        "WaitTimeout",
    ],
    "sdk.logs": ["LogLine"],
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
