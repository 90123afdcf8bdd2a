"""The parts of an answer: what was found, the facts that show it, and what to do next."""

import re
import reprlib
from datetime import datetime
from enum import StrEnum
from typing import Literal

import msgspec

from gpujob.api.printable import printable
from gpujob.api.reasons.stacks import Breakpoint
from gpujob.api.types.status import Failure

_LOG_LINES = 8


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxtuple, self.maxstring, self.maxother = 1, 3, 200, 160

    def repr1(self, x: object, level: int) -> str:
        return super().repr1(str(x) if isinstance(x, datetime | StrEnum) else x, level)


_BRIEF = _Brief()


class Result(msgspec.Struct, frozen=True, rename="camel"):
    """An immutable answer. It encodes to what `-o json` prints."""

    def __repr__(self) -> str:
        """The fields that are set, cut short enough for a notebook whatever the job's size."""
        shown = (
            f"{field.name}={_BRIEF.repr(value)}"
            for field in msgspec.structs.fields(self)
            if (value := getattr(self, field.name)) not in (None, "", (), {}, field.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Topic(StrEnum):
    """What a finding is about, in one word for programs."""

    NO_CONTROLLER = "NoController"
    QUEUE = "Queue"
    QUOTA = "Quota"
    NAME_CLASH = "NameClash"
    REFUSED = "Refused"
    CLAIM = "Claim"
    DEPENDENCY = "Dependency"
    TOO_LARGE = "TooLarge"
    SELECTOR = "Selector"
    TAINT = "Taint"
    NODES_DOWN = "NodesDown"
    BUSY = "Busy"
    SCHEDULER = "Scheduler"
    IMAGE = "Image"
    CONTAINER = "Container"
    STARTING = "Starting"
    FAILURE = "Failure"
    HELD = "Held"
    SILENT = "Silent"
    BREAKPOINT = "Breakpoint"
    SPARES = "Spares"
    NOT_FINITE = "NotFinite"
    PHASE = "Phase"


_CALM = (Topic.PHASE, Topic.STARTING, Topic.DEPENDENCY)
_PASSING = (Topic.BUSY, Topic.QUEUE, Topic.QUOTA, Topic.SILENT, Topic.HELD, Topic.BREAKPOINT)


class Fact(Result, frozen=True):
    label: str
    """What the fact is about. Several facts may have the same."""
    text: str


class Step(Result, frozen=True):
    advice: str
    command: str = ""

    def command_with(self, flags: str) -> str:
        """The command with flags such as ` --context prod` after each `gpujob` or `kubectl`."""
        return re.sub(r"(^|\| )(gpujob|kubectl)(?= )", lambda found: found[0] + flags, self.command)


class Finding(Result, frozen=True):
    topic: Topic
    summary: str
    facts: tuple[Fact, ...] = ()
    steps: tuple[Step, ...] = ()
    failure: Failure | None = None
    """The first cause, if the finding is about one."""
    breakpoints: tuple[Breakpoint, ...] = ()
    """The processes that wait, if it is about those."""

    @property
    def severity(self) -> Literal["calm", "passing", "serious"]:
        """Whether nothing is wrong, it may pass by itself, or someone has to act."""
        return "calm" if self.topic in _CALM else "passing" if self.topic in _PASSING else "serious"

    @property
    def last_words(self) -> tuple[str, list[str]]:
        """The lines that came with the first cause, after their source: `Log` or `Cluster`."""
        failure = self.failure
        if not failure or failure.reason == "Stalled":
            return "", []
        lines = [line for line in printable(failure.message).split("\n") if line.strip()]
        if failure.exit_code is None:
            return "Cluster", [" ".join(lines)] if lines else []
        return "Log", lines[-_LOG_LINES:]


def facts(label: str, *texts: str, most: int = 5) -> tuple[Fact, ...]:
    """The texts that are not empty, under one label."""
    shown = [text for text in texts if text]
    if len(shown) > most:
        shown[most - 1 :] = [f"and {len(shown) - most + 1:,} more"]
    return tuple(Fact(label, text) for text in shown)
