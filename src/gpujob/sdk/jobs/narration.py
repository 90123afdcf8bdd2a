"""Says what happens to a job, in sentences that go between the lines of its log."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from gpujob.api.printable import printable
from gpujob.api.reasons.first_cause import claim_trouble, format_failure
from gpujob.api.reasons.waiting import ROUTINE
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase, Status
from gpujob.sdk.jobs import outcome

_LAST_LINES = 10
_CONTROLLER_SECONDS = 5
_ROUTINE_SECONDS = 3


class Narrator:
    """Turns a job's versions into news, each piece once. `now` is any clock's seconds.

    `highlight` may style the name of a phase.
    """

    def __init__(self, job: GpuJob, now: float, highlight: Callable[[str], str] = str) -> None:
        self._highlight = highlight
        self.job = job
        self.changed_at = now
        """When the phase or the message last changed."""
        self._phase: Phase | None = None
        self._said: set[str] = set()
        self._failures = job.status.failures if job.status else ()
        self._held_attempt: int | None = None  # The latest whose first cause has been shown.
        self._missed_controller = False

    def see(self, job: GpuJob, now: float) -> None:
        if outcome.state(job) != outcome.state(self.job):
            self.changed_at = now
        self.job = job

    def news(self, now: float) -> list[str]:
        """What has not been said yet."""
        status, waited = self.job.status, now - self.changed_at
        if not status or outcome.is_about_to_rerun(self.job):
            return self._news_of_controller(waited)
        news = [*self._news_of_phase(status, waited), *self._news_of_failures(status)]
        if news and status.phase is Phase.HELD:
            news += _how_to_go_on(self.job)
        return news

    def _news_of_phase(self, status: Status, waited: float) -> Iterator[str]:
        cause = outcome.reason(self.job, with_wait=False)
        is_early = waited < _ROUTINE_SECONDS and _may_pass(status)
        message = cause if is_early else outcome.reason(self.job)
        if status.phase is not self._phase or message not in self._said:
            self._phase, self._said = status.phase, {message, cause, ""}
            why = f": {printable(message)}" if message else ""
            yield f"{self.job.name} is {self._highlight(outcome.listed_as(self.job))}{why}"

    def _news_of_failures(self, status: Status) -> Iterator[str]:
        fatal = outcome.fatal_failure(self.job) if outcome.is_over(self.job) else None
        told, self._failures = self._failures, status.failures
        if status.phase is Phase.HELD and self._held_attempt != status.attempt:
            fatal, self._held_attempt = outcome.fatal_failure(self.job), status.attempt
        for failure in status.failures:
            if failure is fatal:
                # The last lines of a job's only pod are the ones just above.
                alone = self.job.spec.total_replicas == 1 and failure.reason == "Error"
                yield format_failure(failure, last_lines=0 if alone else _LAST_LINES)
            elif failure not in told:
                yield format_failure(failure, last_lines=0)
            else:
                continue
            if trouble := claim_trouble(self.job, failure):
                yield f"  {trouble}"

    def _news_of_controller(self, waited: float) -> list[str]:
        if waited < _CONTROLLER_SECONDS or self._missed_controller:
            return []
        self._missed_controller = True
        return [
            f"{self.job.name} is waiting for a controller, and none seems to be running. "
            "Check with `gpujob doctor`, or start one with `gpujob controller`."
        ]


def _how_to_go_on(job: GpuJob) -> list[str]:
    from gpujob.sdk.insight.reports.summaries import held_of  # It brings all the reports along.

    return [held.advice(datetime.now(UTC))] if (held := held_of(job)) else []


def _may_pass(status: Status) -> bool:
    """Whether the job waits for something that is news only if it lasts."""
    if status.phase is Phase.HELD:
        return False
    if status.waiting:
        return bool(status.cause) or status.waiting.reason in ROUTINE
    return status.phase is Phase.PENDING and not status.cause  # An older controller gives no data.
