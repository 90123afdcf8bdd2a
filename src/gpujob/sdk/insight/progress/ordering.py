"""Orders jobs by the last value of a metric."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpujob.sdk.errors import JobError
from gpujob.sdk.insight.formatting import some
from gpujob.sdk.insight.progress.report import Progress


def sorted_by(jobs: Sequence[Progress], sort: str) -> list[Progress]:
    """Least first, or with `-METRIC` greatest first. Jobs with NaN or no value come last.

    The metric becomes the first of each job's, so that a table shows it.
    """
    sign = -1 if sort.startswith("-") else 1
    metric = _find([name for job in jobs for name in job.metrics], sort.removeprefix("-"))

    def key(job: Progress) -> tuple[bool, bool, float]:
        points = job.metrics.get(metric)
        is_nan = not points or math.isnan(points[-1].value)
        return not points, is_nan, sign * points[-1].value if points and not is_nan else 0

    return [
        replace(job, metrics={metric: job.metrics[metric]} | job.metrics)
        if metric in job.metrics
        else job
        for job in sorted(jobs, key=key)
    ]


def _find(names: list[str], wanted: str) -> str:
    """The metric that is meant: `val_loss` also finds `Val Loss`."""
    known = list(dict.fromkeys(names))
    if wanted in known or not known:
        return wanted
    alike = [name for name in known if _letters(name) == _letters(wanted)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise JobError(f"the metric {wanted!r} could be {' or '.join(map(repr, alike))}")
    raise JobError(f"no job's log has a metric {wanted!r}, only {some([*map(repr, known)], 12)}")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
