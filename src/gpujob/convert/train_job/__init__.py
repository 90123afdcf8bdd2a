"""Kubeflow Trainer's TrainJob: its runtime's JobSet, with the job's own changes."""

from gpujob.convert.base import Converter
from gpujob.convert.train_job.conversion import convert
from gpujob.convert.train_job.runtimes import API_VERSION, runtime_of

CONVERTER = Converter("TrainJob", (API_VERSION,), "TrainJob", convert, other_kinds=None)

__all__ = ["API_VERSION", "runtime_of"]
