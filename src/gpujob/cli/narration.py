"""Tells the user what happens to a job, between the lines of its log."""

from collections.abc import Iterator

import click

from gpujob.api.resource import GpuJob
from gpujob.api.status import Phase, Status
from gpujob.cli.terminal import PHASE_COLOURS
from gpujob.lifecycle.messages import cause_in
from gpujob.sdk import outcome
from gpujob.sdk.text import format_failure, printable

_LAST_LINES = 10
_CONTROLLER_SECONDS = 5
# Every job passes through these in its first moments. They are news only if they last.
_ORDINARY_WAITS = ("Creating its pods", "Waiting for its pods to ")
_ORDINARY_WAIT_SECONDS = 3


class Narrator:
    def __init__(self, job: GpuJob, now: float) -> None:
        self.job = job
        self.changed_at = now
        """When the phase or the message last changed."""
        self._phase: Phase | None = None
        self._message = ""
        self._failures = job.status.failures if job.status else ()
        self._missed_controller = False

    def see(self, job: GpuJob, now: float) -> None:
        if outcome.state(job) != outcome.state(self.job):
            self.changed_at = now
        self.job = job

    def news(self, now: float) -> list[str]:
        """What has not been said yet."""
        status, waited = self.job.status, now - self.changed_at
        if not status:
            return self._news_of_controller(waited)
        return [*self._news_of_phase(status, waited), *self._news_of_failures(status)]

    def _news_of_phase(self, status: Status, waited: float) -> Iterator[str]:
        phase, message = status.phase, status.message
        if waited < _ORDINARY_WAIT_SECONDS:
            message = "" if message.startswith(_ORDINARY_WAITS) else cause_in(message)
        if phase is not self._phase or not self._message.startswith(message):
            self._phase, self._message = phase, message
            yield _headline(self.job.name, phase, message)

    def _news_of_failures(self, status: Status) -> Iterator[str]:
        fatal = outcome.fatal_failure(self.job) if outcome.is_over(self.job) else None
        told, self._failures = self._failures, status.failures
        for failure in status.failures:
            if failure is fatal:
                # The last lines of a job's only pod are the ones just above.
                alone = self.job.spec.total_replicas == 1 and failure.reason == "Error"
                yield format_failure(failure, last_lines=0 if alone else _LAST_LINES)
            elif failure not in told:
                yield format_failure(failure, last_lines=0)

    def _news_of_controller(self, waited: float) -> list[str]:
        if waited < _CONTROLLER_SECONDS or self._missed_controller:
            return []
        self._missed_controller = True
        return [
            f"{self.job.name} is waiting for a controller, and none seems to be running. "
            "Check with `gpujob doctor`, or start one with `gpujob controller`."
        ]


def _headline(name: str, phase: Phase, message: str) -> str:
    styled = click.style(phase, fg=PHASE_COLOURS.get(phase, "yellow"), bold=True)
    message = message.removeprefix(f"{phase}, because ")
    return f"{name} is {styled}" + (f": {printable(message)}" if message else "")
