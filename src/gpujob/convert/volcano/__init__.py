"""Volcano's Job, as a GpuJob that means the same. docs/migrating.md has every difference."""

from gpujob.convert.base import Converter
from gpujob.convert.volcano.conversion import convert
from gpujob.convert.volcano.schema import API_VERSION, KIND

__all__ = ["API_VERSION", "KIND", "convert"]

CONVERTER = Converter(
    "Volcano Job",
    (API_VERSION,),
    KIND,
    lambda job, _: convert(job),
    other_kinds=("CronJob", "HyperJob"),
)
