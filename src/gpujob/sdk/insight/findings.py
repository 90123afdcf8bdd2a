"""The shape of an answer: what was found, the facts that show it, and what to do next."""

from enum import StrEnum

import msgspec

from gpujob.api.status import Failure


class Result(msgspec.Struct, frozen=True, rename="camel"):
    """An immutable answer. It encodes to what `-o json` prints."""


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
    SILENT = "Silent"
    PHASE = "Phase"


class Fact(Result, frozen=True):
    label: str
    """Empty if the fact continues the one before."""
    text: str


class Step(Result, frozen=True):
    advice: str
    command: str = ""


class Finding(Result, frozen=True):
    topic: Topic
    summary: str
    facts: tuple[Fact, ...] = ()
    steps: tuple[Step, ...] = ()
    failure: Failure | None = None
    """The first cause, if the finding is about one."""


def facts(label: str, *texts: str, most: int = 5) -> tuple[Fact, ...]:
    """The texts that are not empty, under one label."""
    shown = [text for text in texts if text]
    if len(shown) > most:
        shown[most - 1 :] = [f"and {len(shown) - most + 1:,} more"]
    return tuple(Fact("" if position else label, text) for position, text in enumerate(shown))
