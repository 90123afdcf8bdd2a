"""Several jobs' curves on one chart, above a table of their parameters and results."""

import math
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple

from gpujob.sdk.insight import Progress, Summary
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import phase, render
from gpujob.ui.screens.charts import chart
from gpujob.ui.screens.jobs import fold, natural, sweep_of
from gpujob.ui.site import Site

_JOBS = 100
_FEW_JOBS = 10
_POINTS, _POINTS_AMONG_MANY = 2000, 300
_MOST_METRICS = 4
_MOST_SWEEPS = 30


class ComparedJob(NamedTuple):
    job: Summary
    style: int
    progress: Progress | None

    def values(self, metric: str) -> list[float]:
        return [p.value for p in self.progress.metrics.get(metric, ())] if self.progress else []

    def cell(self, column: str) -> str | float | None:
        """The job's value in a column of the table, or None if it has none.

        Columns are `name`, `phase`, `step`, `parameter:X`, `last:X`, `min:X` and `max:X`.
        """
        kind, _, name = column.partition(":")
        values = self.values(name) if kind in ("last", "min", "max") else []
        finite = [*filter(math.isfinite, values)] if kind != "last" else []
        cells = {
            "name": self.job.name,
            "phase": phase(self.job),
            "step": self.progress.step if self.progress else None,
            "parameter": self.job.parameters.get(name),
            "last": values[-1] if values else None,
            "min": min(finite, default=None),
            "max": max(finite, default=None),
        }
        if kind not in cells:
            raise ValueError(f"the table has no column {column!r}")
        return cells[kind]


async def screen(site: Site, address: WebAddress) -> AsyncGenerator[str]:
    sweeps, names = set(address.all("sweep")), set(address.all("job"))
    async for _ in site.ticks(1, curves=True):
        every = await site.view.summaries(history=bool(address.get("history")))
        if not (sweeps or names):
            rows = sorted(fold(filter(sweep_of, every)), key=lambda row: row.lead.prominence)
            yield render("compare_choose", rows=rows[:_MOST_SWEEPS], sweep_of=sweep_of)
            continue
        by_name = {f"{job.namespace}/{job.name}": job for job in reversed(every)}
        jobs = [job for name, job in by_name.items() if name in names or sweep_of(job) in sweeps]
        page = address.page(sorted(jobs, key=lambda job: natural(job.name)), _JOBS)
        points = _POINTS if len(page.items) <= _FEW_JOBS else _POINTS_AMONG_MANY
        readings = [site.curves.whole(job, points) for job in page.items]
        found = [reading and reading.progress for reading in readings]
        metrics = list(dict.fromkeys(name for each in found if each for name in each.metrics))
        metric = address.get("metric", next(iter(metrics), ""))
        entries = [ComparedJob(job, style, found[style]) for style, job in enumerate(page.items)]
        yield render(
            "compare",
            address=address,
            page=page,
            title=", ".join(sorted(sweep.partition("/")[2] for sweep in sweeps)),
            missing=sorted(names - by_name.keys()),
            entries=ordered(entries, *address.sorting("name")),
            parameters=list(dict.fromkeys(name for job in page.items for name in job.parameters)),
            metrics=metrics,
            metric=metric,
            others=[name for name in metrics if name != metric][: _MOST_METRICS - 1],
            chart=chart(metric, found, by_time=address.get("x") == "time"),
            unread=sum(not (reading and reading.is_whole) for reading in readings),
            notes=list(dict.fromkeys(note for it in readings if it for note in it.notes))[:3],
        )


def ordered(entries: list[ComparedJob], column: str, is_reversed: bool) -> list[ComparedJob]:
    """The jobs, sorted by one column.

    Text that is a number sorts as one. Jobs with no value or NaN come last either way.
    """
    known, unknown = [], []
    for entry in entries:
        if (value := entry.cell(column)) is not None:
            with suppress(ValueError):
                value = float(value)
        if isinstance(value, str):
            known.append(((math.inf, natural(value)), entry))
        elif value is None or math.isnan(value):
            unknown.append(entry)
        else:
            known.append(((value, natural("")), entry))
    known.sort(key=lambda pair: pair[0], reverse=is_reversed)
    return [entry for _, entry in known] + unknown
