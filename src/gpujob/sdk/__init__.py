"""The users' client. `gpujob` exports what is public here, and docs/sdk.md describes it."""

from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import GPUJOBS

__all__ = ["GPUJOBS", "JobError"]
