"""Other kinds of job, as GpuJobs that mean the same. One module here adds a kind."""

from gpujob.convert.base import CannotFind, Conversion, Converter, Find, find_nothing, included
from gpujob.convert.registry import converter_for, converters, kinds_in_words

__all__ = [
    "CannotFind",
    "Conversion",
    "Converter",
    "Find",
    "converter_for",
    "converters",
    "find_nothing",
    "included",
    "kinds_in_words",
]
