"""The users' client. `gpujob` exports what is public here, and docs/sdk.md describes it.

The names below are imported on first use, so that `gpujob run --help` loads no HTTP library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["GPUJOBS", "JobError", "JobOption", "job_options"]

if TYPE_CHECKING:
    from gpujob.sdk.define.option import JobOption
    from gpujob.sdk.define.options import job_options
    from gpujob.sdk.errors import JobError
    from gpujob.sdk.jobs.reading import GPUJOBS
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = {"JobError": "errors", "GPUJOBS": "jobs.reading"}.get(name, "define.options")
        return getattr(import_module(f"{__name__}.{home}"), name)
