"""Reads a failed pod's last log lines: what was raised, by which rank, and was it only a victim."""

import re
import signal
from dataclasses import dataclass, replace

from gpujob.api.pods.record import PodReason
from gpujob.api.printable import printable
from gpujob.api.reasons.diagnoses import diagnose

_MAX_EXCERPT_BYTES = 2048
_MAX_EXCEPTION = 300
_LAST_LINES = 5

_RANKED_LINE = re.compile(r"^\[rank(\d{1,9})\]: ?(.*)$", re.MULTILINE)
_EXCEPTION = re.compile(
    r"^ *((?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt)(?:: .*)?)$", re.MULTILINE
)
_AFTER_TRACEBACK = re.compile(r'^  File ".*\n(?: .*\n)*(\S.*)', re.MULTILINE)

_CPP_FRAME = re.compile(
    r"^(?:\[rank\d+\]: ?)?(?:frame #\d+: |Exception raised from ).*\n?", re.MULTILINE
)
# NCCL's watchdog logs its reason, and then throws it for C++ to print after `what():`.
_WATCHDOG = "watchdog thread terminated with exception: "
_ABORT = re.compile(
    rf"(?:^ *what\(\): +(?:.*{_WATCHDOG})?|{_WATCHDOG}"
    r"|(?=Terminating the process after attempting to dump))(.+)",
    re.MULTILINE,
)
# In any other process group, ranks are counted from that group's first.
_DEFAULT_GROUP_RANK = re.compile(r"\(default_pg\) Rank (\d{1,9})\]")

_TORCHRUN_ROOT = re.compile(
    r"Root Cause \(first observed failure\):"
    r".{0,500}?rank +: (\d{1,9}).{0,50}?exitcode +: (-?\d{1,3})",
    re.DOTALL,
)
_TORCHRUN_OWN_ERROR = "ChildFailedError"
_ACCELERATE_ERROR = re.compile(
    r"^(?:The above exception was the direct cause.*\n\n)?Traceback .*\n"
    r'(?=(?: .*\n)*?  File ".*accelerate/commands/launch\.py")(?: .*\n)+'
    r"(subprocess\.CalledProcessError: .*)",
    re.MULTILINE,
)
# Lightning's number is the rank within the pod, so it is no use as the job's.
_LIGHTNING_CHILD = re.compile(
    r"\[rank: \d+\] (Child process with PID \d+ terminated with code (-?\d{1,3}))"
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


@dataclass(frozen=True)
class CrashReport:
    excerpt: str = ""
    exception: str = ""
    rank: int | None = None
    lost_a_peer: bool = False
    diagnosis: str = ""
    memory_asked: str = ""


def hides_its_cause(failure: PodReason) -> bool:
    """A launcher's report or a C++ stack fills a termination message, and pushes the cause out."""
    text = failure.message
    aborted = 128 + signal.SIGABRT in failure.exit_codes[:1]
    return bool(text) and (
        aborted
        or "subprocess.CalledProcessError" in text
        or any(sign.search(text) for sign in (_TORCHRUN_ROOT, _CPP_FRAME, _LIGHTNING_CHILD))
    )


def read_crash_report(log_tail: str) -> CrashReport:
    text = _CPP_FRAME.sub("", printable(log_tail))
    if launcher := _ACCELERATE_ERROR.search(text):
        # It repeats the script's standard error as a RuntimeError, which has no traceback.
        found = _blame(text[: launcher.start()], traced_only=True)
        if found.exception or found.lost_a_peer:
            return found
        return replace(found, exception=launcher[1][-_MAX_EXCEPTION:])
    found = _blame(text)
    if child := _LIGHTNING_CHILD.search(text):
        # What others said of a child that was killed in silence is only that they lost it.
        explained = found.exception and not (found.lost_a_peer and _dies_unheard(int(child[2])))
        return found if explained else CrashReport(_excerpt(text), child[1])
    return found


def _blame(text: str, *, traced_only: bool = False) -> CrashReport:
    """The process, among a pod's several, that broke of its own accord if any did."""
    lines_of: dict[int, list[str]] = {}
    for number, line in _RANKED_LINE.findall(text):
        lines_of.setdefault(int(number), []).append(line)
    by_rank = {rank: _read_rank("\n".join(lines), rank) for rank, lines in lines_of.items()}
    suspects = [found for found in by_rank.values() if found.exception]
    if root := _TORCHRUN_ROOT.search(text):
        # torchrun blames the first process that it found dead, which may be a victim too.
        rank, code = int(root[1]), int(root[2])
        blamed = by_rank.get(rank)
        if not (blamed and blamed.exception):
            unranked = _RANKED_LINE.sub("", text)
            blamed = _read(unranked, rank, aborted=code == -signal.SIGABRT)
        suspects.insert(0, blamed)
    if suspects:
        return min(suspects, key=lambda found: found.lost_a_peer)
    named = _DEFAULT_GROUP_RANK.findall(text) if _WATCHDOG in text else []
    return _read(text, int(named[-1]) if named else None, traced_only=traced_only)


def _dies_unheard(code: int) -> bool:
    return code < 0 and code != -signal.SIGABRT


def _read_rank(text: str, rank: int) -> CrashReport:
    """PyTorch puts a rank only before an uncaught exception, so a later abort is its sequel."""
    raised = _read(text, rank, aborted=False)
    return raised if raised.exception and not raised.lost_a_peer else _read(text, rank)


def _read(
    text: str, rank: int | None, *, aborted: bool = True, traced_only: bool = False
) -> CrashReport:
    python = [
        match
        for pattern in ([] if traced_only else [_EXCEPTION]) + [_AFTER_TRACEBACK]  # Surer last.
        for match in pattern.finditer(text)
        if _TORCHRUN_OWN_ERROR not in match[1] and not match[1].startswith("=")
    ]
    aborts = list(_ABORT.finditer(text)) if aborted else []
    last = max(python[-1:] + aborts[-1:], key=lambda match: match.start(1), default=None)
    if last:
        exception = last_words = last[1].strip()
        if exception.endswith(":"):  # It only introduces the lines below.
            below = text[last.end(1) :].strip().split("\n\n")[0].split("\n")[:_LAST_LINES]
            exception = " ".join([exception, *map(str.strip, below)]).strip()
        if "NCCL error" in last_words:  # The lines below say which.
            last_words = "\n".join(text[last.start(1) :].split("\n")[:_LAST_LINES])
    else:
        exception, last_words = "", "\n".join(text.strip().splitlines()[-_LAST_LINES:])
    diagnosis, memory_asked = diagnose(last_words)
    lost_a_peer = not diagnosis and bool(_LOST_A_PEER.search(last_words))
    return CrashReport(
        _excerpt(text), exception[:_MAX_EXCEPTION], rank, lost_a_peer, diagnosis, memory_asked
    )


def _excerpt(text: str) -> str:
    return text.encode(errors="replace")[-_MAX_EXCERPT_BYTES:].decode(errors="ignore")
