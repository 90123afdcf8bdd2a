"""The local cluster's error, and when a part that keeps dying becomes one."""

import time
from pathlib import Path

_MOST_RESTARTS, _RESTART_WINDOW_SECONDS = 3, 60


class LocalClusterError(Exception):
    """The local cluster cannot run. The text gives the cause and the way out."""


class Restarts:
    """Counts the restarts of one part of the cluster, to give up on a part that keeps dying."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def allow_another(self) -> bool:
        now = time.monotonic()
        self._times = [t for t in self._times if now - t < _RESTART_WINDOW_SECONDS] + [now]
        return len(self._times) <= _MOST_RESTARTS


def last_words(log: Path) -> str:
    """Quote a log's last line for an error message, since the log may go with the cluster."""
    lines = log.read_text(errors="replace").strip().splitlines()
    return f' Its last words: "{lines[-1][-300:]}".' if lines else ""
