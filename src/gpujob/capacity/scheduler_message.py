"""Reads the scheduler's words on a pod: all that a user who may not list nodes has to go by."""

import re
from dataclasses import dataclass

NEVER_FITS = " can never fit "
"""In the controller's message, once it has measured the job against the nodes."""

_OPENING = re.compile(r"0/(\d+) nodes are available: (.*)", re.DOTALL)
# Later sentences come from plugins that tried to make room, and say nothing about the pod.
_AFTERTHOUGHT = re.compile(r"\.,? +(?:no new claims|preemption:)|\.$")
_OBJECTION = re.compile(r"(?:^|, )(\d+) (?:node\(s\) )?")
_NO_USE = re.compile(r"(\d+) Preemption is not helpful")


@dataclass(frozen=True)
class SchedulerMessage:
    nodes: int
    objections: dict[str, int]
    """How many nodes each applies to, the commonest first."""
    hopeless: bool
    """Whether no node would do even without its pods. Old schedulers never say so of size."""

    @property
    def short_of(self) -> list[str]:
        prefix = "Insufficient "
        return [text.removeprefix(prefix) for text in self.objections if text.startswith(prefix)]

    def mentions(self, words: str) -> bool:
        return any(words in objection for objection in self.objections)


def read_scheduler_message(message: str) -> SchedulerMessage | None:
    """None for words that are not kube-scheduler's."""
    if not (opening := _OPENING.search(message)):
        return None
    nodes = int(opening[1])
    whole, *counted = _OBJECTION.split(_AFTERTHOUGHT.split(opening[2])[0])
    objections = dict(zip(counted[1::2], map(int, counted[::2]), strict=True))
    if whole:  # Found before any node was looked at, such as a missing claim.
        objections[whole] = nodes
    no_use = _NO_USE.search(message)
    return SchedulerMessage(
        nodes,
        dict(sorted(objections.items(), key=lambda item: -item[1])),
        hopeless=no_use is not None and int(no_use[1]) == nodes,
    )


def in_brief(message: str) -> str:
    """A message with the scheduler's objections, if it has them, and nothing else."""
    if not (verdict := read_scheduler_message(message)):
        return message
    texts = (
        f"{text} ({nodes} of {verdict.nodes} nodes)" for text, nodes in verdict.objections.items()
    )
    brief = "; ".join(texts)
    return brief[:1].upper() + brief[1:]
