"""The output of all of a job's pods, as one stream of lines."""

from gpujob.sdk.logs.lines import Gap, LogLine, Selection

__all__ = ["Gap", "LogLine", "Selection"]
