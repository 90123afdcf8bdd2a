"""Reads a failed pod's last log lines: what was raised, by which rank, and was it only a victim."""

import re
from dataclasses import dataclass

_MAX_EXCERPT_BYTES = 2048
_MAX_EXCEPTION = 300

_UNPRINTABLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RANKED_LINE = re.compile(r"^\[rank(\d{1,9})\]: ?(.*)$", re.MULTILINE)
_EXCEPTION = re.compile(
    r"^ *((?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt)(?:: .*)?)$", re.MULTILINE
)
_AFTER_TRACEBACK = re.compile(r'^  File ".*\n(?: .*\n)*(\S.*)', re.MULTILINE)
_TORCHRUN_ROOT = re.compile(
    r"Root Cause \(first observed failure\):.*?rank +: (\d{1,9})", re.DOTALL
)
_TORCHRUN_OWN_ERROR = "ChildFailedError"
_LOST_A_PEER = re.compile(
    r"connection (closed|reset|refused)|broken pipe|socket closed|remote process exited"
    r"|DistNetworkError|DistStoreError|Rendezvous(Connection|Closed|Timeout)Error"
    r"|UnavailableError|coordination service|collective operation timeout"
    r"|Timed out waiting \d+ms for (send|recv)",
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


def is_torchrun_summary(text: str) -> bool:
    """torchrun's report fills a termination message, and pushes the exception out of it."""
    return bool(_TORCHRUN_ROOT.search(text))


def read_crash_report(log_tail: str) -> CrashReport:
    # A progress bar redraws its line after a carriage return, and only its last state shows.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in log_tail.split("\n"))
    text = _UNPRINTABLE.sub("", "\n".join(lines))
    lines_of: dict[int, list[str]] = {}
    for number, line in _RANKED_LINE.findall(text):
        lines_of.setdefault(int(number), []).append(line)
    by_rank = {rank: _read("\n".join(lines), rank) for rank, lines in lines_of.items()}
    suspects = [found for found in by_rank.values() if found.exception]
    if root := _TORCHRUN_ROOT.search(text):
        # torchrun blames the first process that it found dead, which may be a victim too.
        rank = int(root[1])
        blamed = by_rank.get(rank)
        unranked = _RANKED_LINE.sub("", text)
        suspects.insert(0, blamed if blamed and blamed.exception else _read(unranked, rank))
    return min(suspects, key=lambda found: found.lost_a_peer, default=None) or _read(text, None)


def _read(text: str, rank: int | None) -> CrashReport:
    raised = [
        line
        for pattern in (_EXCEPTION, _AFTER_TRACEBACK)  # The surer one last.
        for line in pattern.findall(text)
        if _TORCHRUN_OWN_ERROR not in line and not line.startswith("=")
    ]
    exception = raised[-1].strip() if raised else ""
    last_words = exception or "\n".join(text.strip().splitlines()[-5:])
    excerpt = text.encode(errors="replace")[-_MAX_EXCERPT_BYTES:].decode(errors="ignore")
    lost_a_peer = bool(_LOST_A_PEER.search(last_words))
    return CrashReport(excerpt, exception[:_MAX_EXCEPTION], rank, lost_a_peer)
