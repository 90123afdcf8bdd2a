"""What a running controller tells its operator: health, metrics and logs."""

from gpujob.controller.telemetry.endpoints import CannotListen, endpoints
from gpujob.controller.telemetry.logs import configure_logging
from gpujob.controller.telemetry.monitor import Monitor

__all__ = ["CannotListen", "Monitor", "configure_logging", "endpoints"]
