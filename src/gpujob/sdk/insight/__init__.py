"""The reports that the clients return, and the wording of their numbers.

Reports are frozen, and hold no layout. Their text may come from a pod, so pass it through
`gpujob.sdk.printable` before it reaches a terminal.
"""

from gpujob.api.facts.node_faults import AvoidedNode
from gpujob.sdk.insight.doctor.checks import Check
from gpujob.sdk.insight.findings import Finding, Step, Topic
from gpujob.sdk.insight.formatting import count, duration, hours, some
from gpujob.sdk.insight.progress.report import Progress
from gpujob.sdk.insight.progress.tracker import NotFinite, Point
from gpujob.sdk.insight.reports.description import Description
from gpujob.sdk.insight.reports.gpu_time import GpuTime
from gpujob.sdk.insight.reports.overview import NodeUse, Overview
from gpujob.sdk.insight.reports.ranks import RankState, TaskRanks
from gpujob.sdk.insight.reports.samples import summarize_profile, summarize_stacks
from gpujob.sdk.insight.reports.summaries import Held, Summary, summary_of
from gpujob.sdk.insight.reports.timeline import Outcome, Span
from gpujob.sdk.insight.reports.usage import Usage
from gpujob.sdk.insight.spreadsheets import write_csv
from gpujob.sdk.insight.why.explanation import Explanation

__all__ = [
    "AvoidedNode",
    "Check",
    "Description",
    "Explanation",
    "Finding",
    "GpuTime",
    "Held",
    "NodeUse",
    "NotFinite",
    "Outcome",
    "Overview",
    "Point",
    "Progress",
    "RankState",
    "Span",
    "Step",
    "Summary",
    "TaskRanks",
    "Topic",
    "Usage",
    "count",
    "duration",
    "hours",
    "some",
    "summarize_profile",
    "summarize_stacks",
    "summary_of",
    "write_csv",
]
