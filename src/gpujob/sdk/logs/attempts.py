"""Which attempt and rank a line is of. A pod that restarts in place has several in one log."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from gpujob.api.facts.idleness import IDLE_ANSWER
from gpujob.api.facts.ranks import rank_of
from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.inpod.launch import LOG_IS_KEPT
from gpujob.inpod.supervisor import protocol
from gpujob.sdk.logs.cursor import RawLine
from gpujob.sdk.logs.lines import LogLine, Source
from gpujob.sdk.logs.pods import LoggingPod


class Attempts:
    """Gives one container's lines their attempt.

    The supervisor logs a message as each attempt starts. Its messages are not shown.
    """

    def __init__(
        self, job: GpuJob, source: Source, is_supervised: bool, created: datetime | None = None
    ) -> None:
        self._job = job
        self._source = source
        self._is_supervised = is_supervised
        self._created = created
        self._started: Source | None = None

    def divide(self, lines: Iterable[RawLine]) -> list[LogLine]:
        """Give each line its attempt, and drop the supervisor's own messages."""
        lines = [*lines]
        # Few batches have a message or a note, and a look at each line costs much more than this.
        has_marks = protocol.PREFIX in "".join([line.text for line in lines])
        if has_marks:
            lines = _without_notes(lines)
        if not self._is_supervised or (self._started and not has_marks):
            source = self._started or self._source
            return [LogLine(source, time, text, passing) for time, text, passing in lines]
        found: list[LogLine] = []
        for line in lines:
            text, message = protocol.split(line.text)
            if text or not message:
                source = self._started or self._source_at(line.time)
                found.append(LogLine(source, line.time, text, line.is_passing))
            if message and message.get("started"):
                started = self._source_of(message)
                if not self._started:
                    # The status has whole seconds, so after a quick crash it dates lines too late.
                    found = [_no_later_than(started, earlier) for earlier in found]
                self._started = started
        return found

    def _source_of(self, start: protocol.Message) -> Source:
        """The source of the lines after a start message, which names a rank that can move."""
        source = replace(self._source, attempt=start["attempt"])
        match start:
            case {"place": [str(task), int(index)], "rank": str(rank)}:
                number = rank_of(Job(self._job), index, {"RANK": rank})
                return replace(source, task=task, index=index, rank=number)
        return source

    def _source_at(self, time: datetime) -> Source:
        """The source of a line that follows no start message, going by the status's times.

        Those are the lines of `setup`, and those whose message was rotated out or not asked for.
        """
        attempt = _attempt_at(self._job, max(time, self._created or time), self._source.attempt)
        is_same = attempt == self._source.attempt
        return self._source if is_same else replace(self._source, attempt=attempt)


def _no_later_than(source: Source, line: LogLine) -> LogLine:
    is_late = line.source.attempt > source.attempt
    return LogLine(source, line.time, line.text, line.is_passing) if is_late else line


def may_hold(job: GpuJob, pod: LoggingPod, source: Source, attempt: int) -> bool:
    """Whether the pod was there in that attempt. Its label names only the latest."""
    if not (pod.is_supervised and pod.created and job.status) or attempt >= source.attempt:
        return attempt == source.attempt
    ends = (past.end_time for past in job.status.attempts if past.attempt >= attempt)
    return pod.created <= next(ends, pod.created)


def _attempt_at(job: GpuJob, time: datetime, latest: int) -> int:
    earlier = job.status.attempts if job.status else ()
    return min(latest, next((past.attempt for past in earlier if time < past.end_time), latest))


def _without_notes(lines: Iterable[RawLine]) -> Iterator[RawLine]:
    """Drop what the pod tells programs. The stacks of a stall also stand above as text."""
    for line in lines:
        if line.text == LOG_IS_KEPT:
            continue
        text = IDLE_ANSWER.sub("", line.text)
        if answer := protocol.stacks_in(text):
            text = text.removesuffix(protocol.PREFIX + answer)
        if text == line.text:
            yield line
        elif text:
            yield line._replace(text=text)
