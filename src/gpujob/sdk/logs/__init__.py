"""The output of all of a job's pods, as one stream of lines."""

from gpujob.sdk.logs.following import follow
from gpujob.sdk.logs.lines import LogLine, Selection
from gpujob.sdk.logs.reader import Gap
from gpujob.sdk.logs.snapshot import snapshot

__all__ = ["Gap", "LogLine", "Selection", "follow", "snapshot"]
