"""Other kinds of job, as GpuJobs that mean the same. One module here adds a kind."""

from gpujob.convert.base import Conversion, Converter, Find, find_nothing
from gpujob.convert.registry import converter_for, converters, kinds_in_words

__all__ = [
    "Conversion",
    "Converter",
    "Find",
    "converter_for",
    "converters",
    "find_nothing",
    "kinds_in_words",
]
