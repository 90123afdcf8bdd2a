"""Answers to a researcher's questions. docs/troubleshooting.md shows each.

Every function takes a `gpujob.kube.Client`, changes nothing, and returns frozen results.
Text in a result may come from a pod: pass it through `printable` before it reaches a terminal.
"""

from gpujob.sdk.insight.doctor.checks import Check
from gpujob.sdk.insight.doctor.collect import check_cluster
from gpujob.sdk.insight.findings import Finding, Step, Topic
from gpujob.sdk.insight.progress.collect import Progress, read_progress
from gpujob.sdk.insight.progress.tracker import Point
from gpujob.sdk.insight.reports.description import Description, describe, describe_all
from gpujob.sdk.insight.reports.overview import NodeUse, Overview, follow_overview
from gpujob.sdk.insight.reports.ranks import RankState, TaskRanks
from gpujob.sdk.insight.reports.summaries import Summary, summarize, summary_of
from gpujob.sdk.insight.reports.timeline import Outcome, Span
from gpujob.sdk.insight.reports.usage import Usage, sum_usage
from gpujob.sdk.insight.why.explanation import Explanation, explain

__all__ = [
    "Check",
    "Description",
    "Explanation",
    "Finding",
    "NodeUse",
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
    "check_cluster",
    "describe",
    "describe_all",
    "explain",
    "follow_overview",
    "read_progress",
    "sum_usage",
    "summarize",
    "summary_of",
]
