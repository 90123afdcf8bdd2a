"""The time by which the controller decides."""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]
"""Tells the time. Tests pass one that they can move on, so that no deadline is waited out."""


def wall_clock() -> datetime:
    return datetime.now(UTC)
