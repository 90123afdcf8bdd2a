"""A process that has stopped in Python's debugger."""

from datetime import datetime

from gpujob.api.model import Model
from gpujob.api.reasons.stacks import Frame


class Breakpoint(Model, frozen=True):
    """Where one process of a job waits for `attach`."""

    rank: int
    """The process's own, as `stacks` counts them. A DataLoader's worker has its parent's."""
    at: Frame
    pod: str
    task: str
    pid: int
    until: datetime | None = None
    """When it goes on by itself. None while someone has its prompt."""
    attached: bool = False
    on_terminal: bool = False
    """Whether its prompt is on the command's own terminal, as under `run -it`."""
