"""Volcano's Job, as a GpuJob that means the same. docs/volcano.md has every difference."""

from gpujob.convert.volcano.conversion import Conversion, convert
from gpujob.convert.volcano.schema import API_VERSION, KIND

__all__ = ["API_VERSION", "KIND", "Conversion", "convert"]
