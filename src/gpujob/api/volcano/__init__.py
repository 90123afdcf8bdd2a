"""Volcano's Job, as a GpuJob that means the same. docs/volcano.md has every difference."""

from gpujob.api.volcano.conversion import Conversion, convert
from gpujob.api.volcano.schema import API_VERSION, KIND

__all__ = ["API_VERSION", "KIND", "Conversion", "convert"]
