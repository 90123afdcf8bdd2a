"""Finds the first cause in a failed pod's last log lines: what was raised, and by which rank.

The last exception in a log is often not the cause. Launchers raise their own when a child fails,
peers lose their connections, and clean-up code trips over what was left half made. Nor is the
first, which the program may have handled. So the search begins at each process's last exception,
and goes back for as long as what it finds only reports another's failure.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from signal import Signals

from gpujob.api.pods.record import PodReason
from gpujob.api.reasons.diagnoses import diagnose
from gpujob.lifecycle.crash_log import (
    CPP_FRAME,
    Crash,
    CrashKind,
    Line,
    Raised,
    find_crashes,
    split_lines,
)

_MAX_EXCERPT_BYTES = 2048
_MAX_EXCERPT_LINES = 80
_MAX_LINE_LENGTH = 400
_MAX_EXCEPTION = 300
_LAST_LINES = 5
# A kubelet keeps the last 80 lines or 2,048 bytes of a log, and counts some bytes of its own.
_FULL_MESSAGE_LINES = 70
_FULL_MESSAGE_BYTES = 1024
_LINES_THAT_PROVE_PROGRESS = 3
# Standard output is a pipe of its own, so its last lines can reach the log after a traceback.
_MOST_LATE_LINES = 50

# Exceptions that say no more than that another process or thread has failed.
_LAUNCHER_ERROR = re.compile(r"[\w.]*ChildFailedError")
_WRAPPER = re.compile(
    rf"{_LAUNCHER_ERROR.pattern}|[\w.]*(?:CalledProcessError|ProcessExitedException"
    r"|BrokenProcessPool|WorkerCrashedError)|.*(?:exited unexpectedly|is killed by signal)"
)
# What a script of the user's own may raise in the same spirit.
_MAY_BE_A_WRAPPER = re.compile(
    r"fail|exit|return ?code|status|died|dead|crash|^AssertionError:? ?-?\d*$|^EOFError|\.Empty$",
    re.IGNORECASE,
)
_LOST_A_PEER = re.compile(
    r"connection (closed|reset|refused)|broken pipe|socket closed|remote process exit"
    r"|DistNetworkError|DistStoreError|Rendezvous(Connection|Closed|Timeout)Error"
    r"|UnavailableError|coordination service|collective (operation )?timeout"
    r"|NCCL communicator was aborted|Timed out waiting \d+ms for (send|recv)"
    r"|timeout caused pair closure|(failed to pass|successfully reached) monitoredBarrier"
    r"|is killed by signal: Terminated",  # A data loader's worker, as the launcher clears up.
    re.IGNORECASE,
)
# Programs raise and catch these as a way to ask a question.
_LOOKUP = re.compile(r"(?:Key|Attribute|Import|ModuleNotFound)Error\b")
_CONTROL_FLOW = re.compile(r"(?:StopIteration|_?queue\.Empty|asyncio\.[\w.]*CancelledError)\b")
_PROGRESS = re.compile(
    r"\b(?:step|epoch|iter|iteration|batch|loss)\b\W{0,3}\d|\dit/s|\d%\|"
    r"|\b(?:continuing|retrying|skipping|falling back|carrying on|going on|recovered)\b",
    re.IGNORECASE,
)
_SHUTTING_DOWN = re.compile(
    r"torch/distributed/|wandb: |\b(?:flush|upload|sync|sav|clos|clean)(?:ed|ing)\b", re.IGNORECASE
)

_TORCHRUN_ROOT = re.compile(
    r"Root Cause \(first observed failure\):.{0,600}?rank +: (?P<rank>\d{1,9})"
    r" \(local_rank: (?P<local>\d+).{0,150}?exitcode +: (?P<code>-?\d{1,3})",
    re.DOTALL,
)
_SIGNAL_WORDS = {
    "Killed": Signals.SIGKILL,
    "Segmentation fault": Signals.SIGSEGV,
    "Bus error": Signals.SIGBUS,
    "Illegal instruction": Signals.SIGILL,
    "Floating point exception": Signals.SIGFPE,
    "Floating-point exception": Signals.SIGFPE,
    "Aborted": Signals.SIGABRT,
}
_WORDS = f"(?P<words>{'|'.join(_SIGNAL_WORDS)})"
_CHILD_EXITS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # Lightning, DeepSpeed, multiprocessing and subprocess.
        r"(?:terminated with (?:exit )?code|exits with return code =|non-zero exit status)"
        r" (?P<code>-?\d{1,3})\b",
        r"(?:terminated with signal |died with <Signals\.)(?P<name>SIG[A-Z]+)",
        # Open MPI and MPICH.
        r"(?:exited on\s+signal |EXIT STRING: .{0,40}\(signal )(?P<number>\d\d?)\b",
        # A data loader, faulthandler and the shells.
        rf"(?:is killed by signal: |^Fatal Python error: ){_WORDS}",
        rf"(?:^|: line \d+: +\d+ ){_WORDS}(?: \(core dumped\))?(?:$|  )",
    )
]


@dataclass(frozen=True)
class CrashReport:
    excerpt: str = ""
    exception: str = ""
    rank: int | None = None
    lost_a_peer: bool = False
    diagnosis: str = ""
    memory_asked: str = ""
    signal: str = ""
    is_second_hand: bool = False
    """Whether it has only a launcher's report or an abort, and so cannot tell cause from victim."""


@dataclass(frozen=True)
class _Exit:
    """How the process that failed first has ended, by its launcher's account or the kubelet's."""

    code: int | None = None
    """Negative for a signal."""
    rank: int | None = None
    local_rank: str = ""

    @property
    def signal(self) -> str:
        with suppress(ValueError):
            if self.code and not 0 < self.code <= 128:
                return Signals(-self.code if self.code < 0 else self.code - 128).name
        return ""

    @property
    def is_silent(self) -> bool:
        """Whether it was killed with no chance to say why, and not by a launcher clearing up."""
        return self.signal not in ("", "SIGABRT", "SIGTERM", "SIGINT")


def hides_its_cause(failure: PodReason) -> bool:
    """Whether the cause may lie before the termination message, so that the log must be read."""
    text = failure.message
    is_full = len(text.encode()) >= _FULL_MESSAGE_BYTES or text.count("\n") >= _FULL_MESSAGE_LINES
    report = read_crash_report(text, *failure.exit_codes[:1]) if text else CrashReport()
    if report.is_second_hand or CPP_FRAME.search(text):
        return True
    return is_full and not _Log(text, None).ends_with_its_cause()


@lru_cache(maxsize=64)  # Each pass over a failing job asks again.
def read_crash_report(log_tail: str, exit_code: int | None = None) -> CrashReport:
    """Report the first cause in the end of a failed container's log: what was raised, and where.

    `exit_code` is the container's. It is used if the log does not say how a process exited.
    """
    return _Log(log_tail, exit_code).report()


class _Log:
    def __init__(self, text: str, exit_code: int | None) -> None:
        self._lines = split_lines(text)
        self._crashes = find_crashes(self._lines)
        links = (link for crash in self._crashes for link in crash.chain)
        in_tracebacks = {n for link in links for n in range(link.start, link.named_at + 1)}
        self._progress: dict[str, list[int]] = {}
        for position, line in enumerate(self._lines):
            if position not in in_tracebacks and _is_progress(line):
                self._progress.setdefault(line.writer, []).append(position)
        reported = self._first_exit()
        self._exit, self._has_launcher = reported or _Exit(exit_code), reported is not None

    def ends_with_its_cause(self) -> bool:
        """Whether ordinary output is followed by one whole traceback, which blames no other."""
        if len(self._crashes) != 1:
            return False
        crash = self._crashes[0]
        first = crash.chain[0]
        has_begun_here = any(n < first.start for n in self._progress.get(crash.writer, ()))
        is_last = not any(line.text for line in self._lines[crash.end + 1 :])
        is_own = (
            crash.kind is CrashKind.TOP_LEVEL and not _is_wrapper(crash) and not _is_victim(crash)
        )
        return first.has_header and has_begun_here and is_last and is_own

    def report(self) -> CrashReport:
        crash, exit = min(self._suspects(), key=self._precedence, default=None), self._exit
        is_explained = crash and not _is_wrapper(crash) and not _is_victim(crash)
        if exit.is_silent and crash and not _is_wrapper(crash):
            # Peers that lost the killed process may say so in words that we do not know.
            is_its_own = exit.rank is None or self._is_of_first_exit(crash)
            crash = crash if is_explained and is_its_own else None
        elif exit.rank is not None and crash and not is_explained:
            crash = crash if self._has_spoken(exit.rank) else None
        if not crash or _LAUNCHER_ERROR.match(_origin(crash).message[0]):
            return self._report_without_exception()
        raised = _origin(crash)
        diagnosis, memory_asked = diagnose(_last_words(raised))
        is_by_signal = crash.is_abort or _is_wrapper(crash)
        return CrashReport(
            self._traceback(crash, raised),
            _summary(raised)[:_MAX_EXCEPTION],
            exit.rank if crash.rank is None and self._is_of_first_exit(crash) else crash.rank,
            _is_victim(crash),
            diagnosis,
            memory_asked,
            exit.signal if is_by_signal else "",
            is_second_hand=_is_wrapper(crash),
        )

    def _report_without_exception(self) -> CrashReport:
        """The last lines before a launcher began to report, or of the whole log."""
        reports = (c for c in self._crashes if _LAUNCHER_ERROR.match(_origin(c).message[0]))
        end = min((crash.chain[0].start for crash in reports), default=len(self._lines))
        lines = [line.text for line in self._lines[:end]]
        last_words = "\n".join("\n".join(lines).strip().split("\n")[-_LAST_LINES:])
        diagnosis, memory_asked = diagnose(last_words)
        is_abort = self._exit.signal == "SIGABRT"
        may_be_a_victim = not (diagnosis or self._exit.is_silent or self._exit.rank is not None)
        return CrashReport(
            _excerpt(lines if any(lines) else [line.text for line in self._lines]),
            rank=self._exit.rank,
            lost_a_peer=may_be_a_victim and bool(_LOST_A_PEER.search(last_words)),
            diagnosis=diagnosis,
            memory_asked=memory_asked,
            signal=self._exit.signal,
            is_second_hand=self._has_launcher or is_abort,
        )

    def _suspects(self) -> Iterator[Crash]:
        """For each writer, the exception that began its failure."""
        by_writer: dict[str, list[Crash]] = {}
        for crash in self._crashes:
            if crash.kind is not CrashKind.IGNORED and not self._was_survived(crash):
                by_writer.setdefault(crash.writer, []).append(crash)
        for crashes in by_writer.values():
            crashes = [crash for crash in crashes if crash.is_traced] or crashes
            found = next(
                (c for c in reversed(crashes) if c.kind is not CrashKind.THREAD), crashes[0]
            )
            for earlier in reversed([crash for crash in crashes if crash.end < found.end]):
                if self._explains(earlier, found):
                    found = earlier
            yield found

    def _precedence(self, crash: Crash) -> tuple[bool | int, ...]:
        return (
            _is_wrapper(crash),
            not crash.is_traced,
            _is_victim(crash),
            crash.kind not in (CrashKind.UNCAUGHT, CrashKind.TOP_LEVEL),
            not self._is_of_first_exit(crash),
            not crash.writer,
            crash.end,
        )

    def _explains(self, earlier: Crash, later: Crash) -> bool:
        """Whether `later` is a consequence of `earlier`, which has the same tag."""
        text = _origin(later).message[0]
        if _is_wrapper(earlier):
            return _is_wrapper(later) and not _LAUNCHER_ERROR.match(_origin(earlier).message[0])
        if _is_wrapper(later):
            # A script may have handled an exception of its own before a command failed.
            is_own = earlier.script == later.script and earlier.script.split("/")[-1] not in text
            return not (is_own and "CalledProcessError" in text)
        went_on = self._progress_between(earlier, later.chain[0].start)
        if earlier.kind is CrashKind.UNCAUGHT:
            return not _is_victim(earlier) and not (went_on and not earlier.writer)
        if went_on or earlier.kind is CrashKind.CAUGHT or _is_victim(earlier):
            return False
        if _is_victim(later):
            return earlier.kind is CrashKind.TOP_LEVEL
        if earlier.script != later.script and _MAY_BE_A_WRAPPER.search(text):
            return True
        # After the top level, only functions that run at exit have exceptions to catch.
        is_optional_import = _LOOKUP.match(_origin(earlier).message[0])
        return (
            earlier.kind is CrashKind.TOP_LEVEL
            and later.kind is CrashKind.CAUGHT
            and not is_optional_import
        )

    def _was_survived(self, crash: Crash) -> bool:
        """Whether the program went on after it, or ended in a way that no exception does."""
        if crash.is_abort or _is_wrapper(crash):
            return False
        progress = self._progress_between(crash, len(self._lines))
        if crash.kind is CrashKind.UNCAUGHT:
            return bool(crash.writer) and progress >= _LINES_THAT_PROVE_PROGRESS
        if self._exit.is_silent:
            # Interpreters do crash while they shut down after an exception.
            may_be_its_end = crash.kind is CrashKind.TOP_LEVEL and self._exit.signal != "SIGKILL"
            return bool(progress) or not may_be_its_end
        if crash.kind is CrashKind.TOP_LEVEL and self._exit.code in (None, 1):
            # Later lines prove nothing if they may be other ranks', which write on until their
            # launcher ends them.
            has_peers = self._exit.rank is not None and not crash.writer
            had_begun = progress < len(self._progress.get(crash.writer, ()))
            proof = _MOST_LATE_LINES if had_begun else _LINES_THAT_PROVE_PROGRESS
            return not has_peers and progress >= proof
        return bool(progress)

    def _progress_between(self, crash: Crash, end: int) -> int:
        positions = self._progress.get(crash.writer, [])
        return bisect_right(positions, end) - bisect_right(positions, crash.chain[-1].named_at)

    def _is_of_first_exit(self, crash: Crash) -> bool:
        rank = self._exit.rank
        if rank is None or crash.rank is not None:
            return rank is not None and crash.rank == rank
        if any(other.rank == rank for other in self._crashes):
            return False
        # `torchrun --tee` tags a line with the rank within the pod.
        return re.findall(r"\d+", crash.writer)[-1:] in ([], [self._exit.local_rank])

    def _has_spoken(self, rank: int) -> bool:
        return any(self._is_of_first_exit(c) and not _is_wrapper(c) for c in self._suspects())

    def _first_exit(self) -> _Exit | None:
        """The earliest report of a child's end, of those that no progress follows."""
        progress = sorted(n for positions in self._progress.values() for n in positions)
        start = progress[-_LINES_THAT_PROVE_PROGRESS:][0] if progress[2:] else 0
        text = "\n".join(line.text for line in self._lines[start:])
        found = (match for pattern in _CHILD_EXITS for match in pattern.finditer(text))
        exits = [_as_exit(match) for match in sorted(found, key=re.Match.start)]
        first = next((exit for exit in exits if exit.is_silent), next(iter(exits), None))
        if roots := list(_TORCHRUN_ROOT.finditer(text)):
            root = _Exit(int(roots[-1]["code"]), int(roots[-1]["rank"]), roots[-1]["local"])
            is_deeper = first and first.is_silent and not root.signal  # As a data loader's worker.
            return _Exit(first.code, root.rank, root.local_rank) if first and is_deeper else root
        return first

    def _traceback(self, crash: Crash, raised: Raised) -> str:
        """An exception's own lines, after what its process wrote since the one before."""
        links = (link for c in self._crashes if c.writer == crash.writer for link in c.chain)
        earlier = [link.end for link in links if link.end < raised.start]
        start = 0 if not earlier else raised.start if raised.frames else max(earlier) + 1
        lines = self._lines[start : raised.end + 1]
        return _excerpt([*(line.text for line in lines if line.writer == crash.writer), ""])


def _as_exit(match: re.Match[str]) -> _Exit:
    said = match.groupdict()
    if "code" in said:
        return _Exit(int(said["code"]))
    if "number" in said:
        return _Exit(-int(said["number"]))
    found = (
        _SIGNAL_WORDS[said["words"]] if "words" in said else Signals.__members__.get(said["name"])
    )
    return _Exit(-found if found else None)


def _is_progress(line: Line) -> bool:
    return bool(_PROGRESS.search(line.text)) and not _SHUTTING_DOWN.search(line.text)


def _origin(crash: Crash) -> Raised:
    """The exception that began a chain."""
    for link in crash.chain:
        if "died with <Signals.SIGKILL" in link.message[0]:  # Accelerate chains what it overheard.
            return link
    for link in crash.chain[:-1]:
        name = link.message[0]
        is_a_question = link.is_context and len(link.frames) == 1 and _LOOKUP.match(name)
        is_quoted = not (link.frames or link.has_header)
        if not (link.is_carrier or is_a_question or is_quoted or _CONTROL_FLOW.match(name)):
            return link
    return crash.chain[-1]


def _is_wrapper(crash: Crash) -> bool:
    text = _origin(crash).message[0]
    return bool(_WRAPPER.match(text)) and not _LOST_A_PEER.search(text)


def _is_victim(crash: Crash) -> bool:
    """Whether it only says that another process has gone."""
    origin = _origin(crash)
    links = [origin] if origin.is_context or crash.chain[-1] is origin else crash.chain
    words = "\n".join(_last_words(link) for link in links if link.frames or link is origin)
    return not diagnose(words)[0] and bool(_LOST_A_PEER.search(words))


def _last_words(raised: Raised) -> str:
    """The text of an exception to diagnose: its message's first line, or all of an NCCL error's.

    NCCL says which error it was on the lines below the first.
    """
    return "\n".join(raised.message) if "NCCL error" in raised.message[0] else raised.message[0]


def _summary(raised: Raised) -> str:
    """The first line of the exception's message, joined with the lines that continue it.

    A line is continued if it ends in a space, which rich leaves where it has wrapped one. All lines
    are joined if the first ends in a colon.
    """
    first, *rest = raised.message
    for line in rest:
        if not first.endswith(" ") and not raised.message[0].endswith(":"):
            break
        first = f"{first.rstrip()} {line.lstrip()}"
    return first.strip()


def _excerpt(lines: list[str]) -> str:
    """The last lines, in no more room than a termination message has."""
    lines = lines[-_MAX_EXCERPT_LINES - (lines[-1:] == [""]) :]
    # The borders of rich's boxes would take most of the room.
    plain = (re.sub(r"─{4,}", "───", line).rstrip(" │")[:_MAX_LINE_LENGTH] for line in lines)
    data = "\n".join(plain).encode(errors="replace")
    return data[-_MAX_EXCERPT_BYTES:].decode(errors="ignore")
