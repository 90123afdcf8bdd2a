"""The output of all of a job's pods, as one stream of lines."""

from gpujob.sdk.logs.following import follow
from gpujob.sdk.logs.lines import Gap, LogLine, Selection
from gpujob.sdk.logs.snapshot import snapshot

__all__ = ["Gap", "LogLine", "Selection", "follow", "snapshot"]
