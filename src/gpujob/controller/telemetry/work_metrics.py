"""Metrics about the controller's own work: its passes and its API calls."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from gpujob.kube import Conflict, Exchange
from gpujob.runtime import Pass

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class WorkCounters:
    def __init__(self, registry: CollectorRegistry) -> None:
        def histogram(name: str, about: str, label: str) -> Histogram:
            return Histogram(name, about, [label], buckets=_BUCKETS, registry=registry)

        self._waits = histogram(
            "gpujob_queue_wait_seconds", "Time that a job waited for a worker.", "kind"
        )
        self._pass_seconds = histogram(
            "gpujob_reconcile_seconds", "Time that one pass over a job took.", "kind"
        )
        self._passes = Counter(
            "gpujob_reconciles_total", "Passes over a job.", ["kind", "result"], registry=registry
        )
        self._request_seconds = histogram(
            "gpujob_api_request_seconds", "Time until the API server began to answer.", "verb"
        )
        self._requests = Counter(
            "gpujob_api_requests_total",
            "Requests to the API server. The code is 'none' if no answer came.",
            ["verb", "resource", "code"],
            registry=registry,
        )

    def declare(self, kind: str) -> None:
        for result in ("success", "conflict", "error"):
            self._passes.labels(kind, result)

    def count_pass(self, kind: str, done: Pass) -> None:
        failure = "conflict" if isinstance(done.error, Conflict) else "error"
        self._passes.labels(kind, failure if done.error else "success").inc()
        self._waits.labels(kind).observe(done.waited)
        self._pass_seconds.labels(kind).observe(done.seconds)

    def count_request(self, exchange: Exchange) -> None:
        resource = exchange.resource or "discovery"
        self._requests.labels(exchange.verb, resource, exchange.status or "none").inc()
        self._request_seconds.labels(exchange.verb).observe(exchange.seconds)
