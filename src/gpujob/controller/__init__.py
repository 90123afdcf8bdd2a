"""The controller: it watches jobs and pods, asks the state machine, and carries out its plans."""

from gpujob.controller.wiring import run

__all__ = ["run"]
