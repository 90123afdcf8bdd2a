"""Serves Volcano's own Job kind, in place of Volcano's job controller."""

from gpujob.controller.volcano.kind import VolcanoKind

__all__ = ["VolcanoKind"]
