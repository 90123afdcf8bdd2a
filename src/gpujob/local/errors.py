"""The one error that leaves this package."""

from pathlib import Path


class LocalClusterError(Exception):
    """The local cluster cannot run. The text gives the cause and the way out."""


def last_words(log: Path) -> str:
    """A sentence that quotes the end of a log, since the log goes with the cluster."""
    lines = log.read_text(errors="replace").strip().splitlines()
    return f' Its last words: "{lines[-1][-300:]}".' if lines else ""
