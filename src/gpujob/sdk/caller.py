"""Warnings that point at the user's own line."""

import sys
import traceback
import warnings


def warn(text: object) -> None:
    stack = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = next((n for n, module in enumerate(stack) if module.split(".")[0] != "gpujob"), 0)
    warnings.warn(str(text), stacklevel=depth + 1)
