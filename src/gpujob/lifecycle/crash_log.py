"""Finds the tracebacks and C++ aborts in a log that several processes may have written at once.

This module only parses. `tracebacks` decides which of them began the failure.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpujob.api.printable import printable

_LONGEST_LINE = 1500
_MOST_TAGS = 16
_MESSAGE_LINES = 5
_NEARBY_LINES = 4

# A tag is whatever stands before a traceback's frames: a rank, a time, a host or a logger's name.
_TAGGED_FRAME = re.compile(r'(.{0,160}?)(?:  File ".*", line \d|╭─+ Traceback)')
_RANK_TAG = re.compile(r"\[rank(\d{1,9})\]:")
_TIME = re.compile(r"\d+(?:[-:./T]\d+)+Z?")
_LOG_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|[IWEF]\d{4})\b")
_GROUP_MARGIN = re.compile(r"^ {2,}[|+](?: |$)")
CPP_FRAME = re.compile(r"(?:^|[ :])(?:frame #\d+: |Exception raised from )", re.MULTILINE)

_HEADER = re.compile(r"Traceback \(most recent call last\)(?::$| ?[─-]+[╮+]$)")
_FRAME = re.compile(r'[ >] +File "(.*)", line \d+(?:, in (.*))?$')
_RICH_FRAME = re.compile(r"[│|] (\S+):\d+ in (\S+)")
_FIRST_OF_GROUP = re.compile(r" *\+-\+-+ 1 -+$")
_NAME = r"(?:[\w<>]+\.)*"
_EXCEPTION = re.compile(rf"{_NAME}(?:[A-Z]\w*)?(?:Error|Exception|Interrupt)(?:\(\w+\))?(?::|$)")
# After a traceback's header, any class will do, such as `Diverged` or `socket.timeout`.
_ANY_CLASS = re.compile(
    rf"(?:{_NAME}_?[A-Z]+[a-z]\w*|(?:\w+\.)+[a-z]+|error)(?:\(\w+\))?(?:: |:?$)"
)
# Two processes that print the same exception at once can write its name twice.
_DOUBLED = re.compile(r"^(\w{1,60}?(?:Error|Exception))\1+(?:: )+")
# NCCL's watchdog logs its reason, and then throws it for C++ to print after `what():`.
_WATCHDOG = "watchdog thread terminated with exception: "
_ABORT = re.compile(
    rf"(?:(?:^|\s)what\(\): +(?:.*{_WATCHDOG})?|{_WATCHDOG}"
    r"|(?=Terminating the process after attempting to dump))(.+)"
)
# In any other process group, ranks are counted from that group's first.
_DEFAULT_GROUP_RANK = re.compile(r"\(default_pg\) Rank (\d{1,9})\]")

_CHAINED = re.compile(r"(The above exception was the direct cause)|During handling of the above")
# An exception whose message holds the traceback of a worker, a task or a member of a group.
_CARRIER = re.compile(
    r": Caught \w+ in |ProcessRaisedException|Ray\w*Error|ActorDiedError|RemoteError"
    r"|\(\d+ sub-exceptions?\)$"
)
_ENDS_A_MESSAGE = re.compile(r"\[|[IWEF]\d{4} |\d{4}-\d\d|wandb: |={4}|\+?-{4}|terminate called")
_RUNS_THE_SCRIPT = re.compile(r"runpy|/gpujob_\w+/")


class CrashKind(Enum):
    """What the log says about whether an exception ended its process."""

    IGNORED = auto()
    """Python went on, as after an exception in `__del__` or in an `atexit` function."""
    THREAD = auto()
    """It ended a thread other than the main one."""
    CAUGHT = auto()
    """The program printed it. It may have gone on, or exited."""
    TOP_LEVEL = auto()
    """It reached the script's top level, and so was probably not caught."""
    UNCAUGHT = auto()
    """It was printed by something that prints only what ends a process."""


_INTRODUCTIONS = {
    CrashKind.IGNORED: re.compile(
        r"Exception ignored |Error in (?:atexit|sys\.exc)|--- Logging error|was never retrieved"
        r"|^future: <|Exception in callback|^handle: <"
    ),
    CrashKind.THREAD: re.compile(r"Exception in thread "),
    CrashKind.UNCAUGHT: re.compile(
        r"^Process \S+:$|^Error executing job with overrides|^Original exception was:"
        r"|The job's function raised:$"
    ),
}
_RUNS_AT_EXIT = ("_exitfunc", "_run_finalizers")  # Of weakref and multiprocessing.


class Line(NamedTuple):
    writer: str
    """Tells processes apart, as far as their tags do."""
    text: str
    """Without its tag."""
    rank: int | None = None
    is_logged: bool = False
    """Whether its tag is a logger's."""


@dataclass
class Raised:
    """One exception. `start`, `named_at` and `end` are positions in the log's lines."""

    start: int
    named_at: int = 0
    end: int = 0
    message: list[str] = field(default_factory=list)
    """The line that names it, and a few that may continue that."""
    frames: list[tuple[str, str]] = field(default_factory=list)
    """File and function, outermost first."""
    has_header: bool = False
    is_context: bool = False
    """Whether the next was raised while this was handled, and not from it."""
    is_carrier: bool = False
    """Whether it only brings the next, from another process or as a group."""


@dataclass
class Crash:
    """A chain of exceptions that were printed together, or an abort."""

    writer: str
    rank: int | None
    chain: list[Raised]
    kind: CrashKind
    script: str = ""
    """The file of its outermost frame."""
    is_abort: bool = False

    @property
    def end(self) -> int:
        return self.chain[-1].end

    @property
    def is_traced(self) -> bool:
        return self.is_abort or any(link.frames for link in self.chain)


def split_lines(log: str) -> list[Line]:
    """Printable lines with their tags taken off, and without the frames of C++ stacks."""
    texts = [_shortened(text) for text in printable(log).split("\n")]
    texts = [text for text in texts if not CPP_FRAME.search(text)]
    tag = _tag_pattern(texts)
    return [_untagged(text, tag) for text in texts]


def find_crashes(lines: list[Line]) -> list[Crash]:
    """Parse a log's lines into its tracebacks and aborts, in the order in which they end.

    Each writer's lines are read apart, since those of several processes may be interleaved.
    """
    readers: dict[str, _Reader] = {}
    for position, line in enumerate(lines):
        if line.writer not in readers:
            readers[line.writer] = _Reader()
        readers[line.writer].read(position, line)
    crashes = (crash for reader in readers.values() for crash in reader.crashes)
    return sorted(crashes, key=lambda crash: crash.end)


def _shortened(text: str) -> str:
    """Cut the middle out of a line that is too long.

    Both ends are kept, since a long command is followed by its exit status.
    """
    half = _LONGEST_LINE // 2
    return text if len(text) <= _LONGEST_LINE else f"{text[:half]}…{text[-half:]}"


def _tag_pattern(texts: list[str]) -> re.Pattern[str]:
    """Matches the tags that this log's frames have, whatever numbers are in them."""
    shapes: Counter[str] = Counter()
    for text in texts:
        if ('File "' in text or "╭" in text) and (found := _TAGGED_FRAME.match(text)):
            tag = re.sub(r" {2,}\|$", "", found[1].rstrip()).rstrip()
            # A frame that another process's line ran into has no tag.
            if not any(sign in tag for sign in ('File "', "Traceback", "^^")):
                shapes[r" *+\d++".join(map(re.escape, re.split(r" *\d+", tag)))] += bool(tag)
    tags = [shape for shape, count in shapes.most_common(_MOST_TAGS) if count]
    return re.compile("|".join([*sorted(tags, key=len, reverse=True), _RANK_TAG.pattern]))


def _untagged(text: str, pattern: re.Pattern[str]) -> Line:
    if not (found := pattern.match(text)):
        return Line("", text)
    tag, rest = found[0], text[found.end() :]
    # Some tags end in a space and some do not. Python itself indents by two at a time.
    indent = len(rest) - len(rest.lstrip(" "))
    rest, is_logged = rest[indent % 2 :], bool(_LOG_LEVEL.search(tag))
    if rank := _RANK_TAG.search(tag):
        return Line(rank[0], rest, int(rank[1]), is_logged)
    name = " ".join(re.findall(r"pid=\d+" if is_logged else r"\w+", _TIME.sub("", tag)))
    return Line(name, rest, None, is_logged)


class _Reader:
    """Reads the lines of one writer."""

    def __init__(self) -> None:
        self.crashes: list[Crash] = []
        self._open: Raised | None = None  # A traceback whose exception is yet to come.
        self._last: Raised | None = None
        self._lines_since_last = 0
        self._message_goes_on = False
        self._continues_chain = False
        self._is_in_group = False
        self._was_logged = False
        self._previous = ""
        self._kind: CrashKind | None = None
        self._indent = 0

    def read(self, position: int, line: Line) -> None:
        text = _GROUP_MARGIN.sub("", line.text)
        if self._is_in_group and re.match(r" *\+-+ (?:\d+|\.{3}) -+$", line.text):
            self._is_in_group, self._kind = (
                False,
                CrashKind.IGNORED,
            )  # The first member stands for all.
            return
        if _FIRST_OF_GROUP.match(line.text):
            self._is_in_group = True
            self._begin(position, line, has_header=True)
        elif _HEADER.search(text):
            self._begin(position, line, has_header=True)
        elif frame := _FRAME.match(text) or (self._open and _RICH_FRAME.match(text)):
            raised = self._open or self._begin(position, line, has_header=False)
            if not raised.frames:  # torchrun's report indents a whole traceback.
                self._indent = max(0, len(text) - len(text.lstrip(" ")) - 2)
            raised.frames.append((frame[1], frame[2] or "<module>"))
        elif abort := _ABORT.search(text):
            self._abort(position, line, abort[1].strip())
        elif name := self._exception_in(text):
            self._finish(position, line, name)
        else:
            self._read_other(position, text)
        self._previous = text if text.strip() else self._previous

    def _exception_in(self, text: str) -> str:
        if self._open:
            text = text.removeprefix(" " * self._indent)
            is_one = _EXCEPTION.match(text) or (self._open.has_header and _ANY_CLASS.match(text))
        else:
            text = text.lstrip(" ")
            is_one = _EXCEPTION.match(text)
        if text and (mended := _DOUBLED.sub(r"\1: ", text)) != text:
            return mended
        return text if is_one else ""

    def _read_other(self, position: int, text: str) -> None:
        kinds = (kind for kind, pattern in _INTRODUCTIONS.items() if pattern.search(text))
        if kind := next(kinds, None):
            self._kind, self._message_goes_on = kind, False
        elif (chained := _CHAINED.match(text.lstrip())) and self._last:
            self._last.is_context, self._continues_chain = not chained[1], True
            self._message_goes_on = False
        elif self._open:
            if not self._open.has_header and text[:1].strip():  # It was only a printed stack.
                self._open = None
        elif self._last and text.strip():
            self._lines_since_last += 1
            self._kind = None
            message = self._last.message
            self._message_goes_on &= len(message) <= _MESSAGE_LINES
            self._message_goes_on &= not _ENDS_A_MESSAGE.match(text) and text != '"""'
            if self._message_goes_on:
                message.append(text)
                self._last.end = position
        elif text.strip():
            self._kind = None
        elif self._last and (self._last.message[1:] or self._last.message[0].rstrip()[-1] != ":"):
            self._message_goes_on = False

    def _begin(self, position: int, line: Line, *, has_header: bool) -> Raised:
        last, is_near = self._last, self._lines_since_last <= _NEARBY_LINES
        if last and is_near and not self._continues_chain and _CARRIER.search(last.message[0]):
            last.is_carrier = self._continues_chain = True
        if not self._kind and (line.is_logged or _is_a_log_record(self._previous, line.text)):
            self._kind = CrashKind.CAUGHT
        self._open, self._indent = Raised(position, has_header=has_header), 0
        return self._open

    def _finish(self, position: int, line: Line, name: str) -> None:
        raised = self._open or Raised(position)
        raised.named_at, raised.end, raised.message = position, position, [name]
        frames = [frame for frame in raised.frames if not _RUNS_THE_SCRIPT.search(frame[0])]
        script, function = frames[0] if frames else ("", "")
        if function in _RUNS_AT_EXIT:
            kind = CrashKind.IGNORED
        elif self._kind:
            kind = self._kind
        elif frames and line.rank is not None:  # PyTorch's `excepthook` writes that tag.
            kind = CrashKind.UNCAUGHT
        else:
            kind = CrashKind.TOP_LEVEL if function == "<module>" else CrashKind.CAUGHT
        if self._continues_chain and self.crashes:
            crash = self.crashes[-1]
            # Take the script from the last exception of a chain, which went furthest up. What a
            # carrier brings does not count, since it comes from elsewhere.
            if not any(link.is_carrier for link in crash.chain):
                crash.script = script
                if crash.kind is CrashKind.CAUGHT and not self._was_logged:
                    crash.kind = kind
            crash.chain.append(raised)
        else:
            self._was_logged = self._kind is CrashKind.CAUGHT
            self.crashes.append(Crash(line.writer, line.rank, [raised], kind, script))
        self._after(raised)

    def _abort(self, position: int, line: Line, reason: str) -> None:
        named = _DEFAULT_GROUP_RANK.search(line.text)
        rank = int(named[1]) if named and line.rank is None else line.rank
        raised = Raised(position, position, position, [reason])
        self.crashes.append(Crash(line.writer, rank, [raised], CrashKind.UNCAUGHT, is_abort=True))
        self._after(raised)

    def _after(self, raised: Raised) -> None:
        self._open, self._last, self._kind = None, raised, None
        self._lines_since_last, self._message_goes_on, self._continues_chain = 0, True, False


def _is_a_log_record(previous: str, first: str) -> bool:
    """Whether `logging.exception` or its like wrote the traceback that begins with `first`."""
    said = f"{previous[:80]} {first.partition('Traceback')[0]}"
    return bool(re.search(r"\bERROR\b", said)) and "torch.distributed" not in said
