"""Volcano's Job, as a GpuJob that means the same. docs/migrating.md has every difference."""

from gpujob.convert.base import Converter
from gpujob.convert.volcano.conversion import convert
from gpujob.convert.volcano.schema import API_VERSION, KIND
from gpujob.convert.volcano.templates import stale_selector

__all__ = ["API_VERSION", "KIND", "convert", "stale_selector"]

CONVERTER = Converter(
    "Volcano Job",
    (API_VERSION,),
    KIND,
    lambda job, _: convert(job),
    other_kinds=("CronJob", "HyperJob"),
)
