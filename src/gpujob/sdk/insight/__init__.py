"""Answers to a researcher's questions. docs/troubleshooting.md shows each.

Every function takes a `gpujob.kube.Client`, changes nothing, and returns frozen results.
Text in a result may come from a pod: pass it through `printable` before it reaches a terminal.
"""

from gpujob.sdk.insight.checks import Check
from gpujob.sdk.insight.description import Description, describe
from gpujob.sdk.insight.doctor import check_cluster
from gpujob.sdk.insight.explanation import Explanation, explain
from gpujob.sdk.insight.findings import Finding, Step, Topic
from gpujob.sdk.insight.overview import NodeUse, Overview, follow_overview
from gpujob.sdk.insight.ranks import RankState, TaskRanks
from gpujob.sdk.insight.summaries import Summary, summarize
from gpujob.sdk.insight.timeline import Outcome, Span
from gpujob.sdk.insight.usage import Usage, sum_usage

__all__ = [
    "Check",
    "Description",
    "Explanation",
    "Finding",
    "NodeUse",
    "Outcome",
    "Overview",
    "RankState",
    "Span",
    "Step",
    "Summary",
    "TaskRanks",
    "Topic",
    "Usage",
    "check_cluster",
    "describe",
    "explain",
    "follow_overview",
    "sum_usage",
    "summarize",
]
