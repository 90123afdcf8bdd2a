"""Simulates the faults that the example survives."""

import sys
from pathlib import Path


def crash_once(name):
    """The marker is in the working folder, which is kept, so the next pod finds it and goes on."""
    marker = Path(f"{name}.crashed")
    if not marker.exists():
        marker.touch()
        sys.exit("simulated fault")
