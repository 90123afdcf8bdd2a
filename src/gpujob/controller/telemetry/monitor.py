"""Follows whichever controllers are running, and answers for their health and their metrics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

from gpujob.api.types.resource import GpuJob
from gpujob.controller.telemetry.job_metrics import JobCounters, job_gauges
from gpujob.controller.telemetry.work_metrics import WorkCounters
from gpujob.controller.volcano.record import VolcanoJob
from gpujob.controller.wiring import ServedKind
from gpujob.kube import Client
from gpujob.runtime import LeaderElector, Oversight

_Record = GpuJob | VolcanoJob


class Monitor:
    """Keeps the metrics and health of the process, across its terms of leadership."""

    def __init__(self, client: Client, oversight: Oversight, elector: LeaderElector | None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]  # They add a series to each.
        self.registry = CollectorRegistry()
        self._oversight = oversight
        self._elector = elector
        self._served: Sequence[ServedKind] = ()
        self._jobs = JobCounters(self.registry)
        self._work = WorkCounters(self.registry)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        client.observe(self._work.count_request)

    @contextmanager
    def following(self, served: Sequence[ServedKind]) -> Iterator[None]:
        for one in served:
            self._jobs.declare(one.kind)
            self._work.declare(one.kind)
            one.jobs.observe(partial(self._job_changed, one))
            one.controller.observe(partial(self._work.count_pass, one.kind))
        self._served = served
        try:
            yield
        finally:
            self._served = ()

    def why_unhealthy(self) -> list[str]:
        return [
            f"the watch of {resource} has stalled"
            for resource, stalled in self._oversight.stalled().items()
            if stalled
        ]

    def why_unready(self) -> list[str]:
        # A standby is ready, or a rolling update would wait for ever for the old leader to go.
        if self._elector and self._elector.is_standing_by:
            return []
        if not self._served:
            return ["it is neither serving nor standing by; see its log"]
        if not all(one.controller.ready.is_set() for one in self._served):
            return ["it is still listing jobs and pods"]
        return self.why_unhealthy()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges, worked out when they are scraped. A standby reports no jobs."""
        ready = [one for one in self._served if one.controller.ready.is_set()]
        leads = bool(ready) and (self._elector is None or self._elector.is_leader)
        yield GaugeMetricFamily("gpujob_leader", "Whether this replica serves jobs.", value=leads)

        stalled = GaugeMetricFamily(
            "gpujob_watch_stalled", "Whether a watch has stalled.", labels=["resource"]
        )
        for resource, is_stalled in self._oversight.stalled().items():
            stalled.add_metric([resource], is_stalled)
        yield stalled

        depth = GaugeMetricFamily(
            "gpujob_queue_depth", "Jobs that wait for a worker.", labels=["kind"]
        )
        for one in ready:
            depth.add_metric([one.kind], one.controller.queue_depth)
        yield depth
        yield from job_gauges({one.kind: map(_job_of, one.jobs.store) for one in ready})

    def _job_changed(self, served: ServedKind, old: _Record | None, new: _Record | None) -> None:
        # The first list holds history, which an earlier leader has counted.
        if new and served.jobs.synced.is_set():
            self._jobs.count(served.kind, _job_of(old) if old else None, _job_of(new))


def _job_of(record: _Record) -> GpuJob:
    return record.job if isinstance(record, VolcanoJob) else record
