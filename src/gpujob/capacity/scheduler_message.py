"""Reads the scheduler's words on a pod: all that a user who may not list nodes has to go by."""

import re
from functools import lru_cache

from gpujob.api.reasons.messages import upper_first
from gpujob.api.reasons.waiting import SchedulerMessage

_OPENING = re.compile(r"0/(\d+) nodes are available: (.*)", re.DOTALL)
# Later sentences come from plugins that tried to make room, and say nothing about the pod.
_AFTERTHOUGHT = re.compile(r"\.,? +(?:no new claims|preemption:)|\.$")
_OBJECTION = re.compile(r"(?:^|, )(\d+) (?:node\(s\) )?")
_NO_USE = re.compile(r"(\d+) Preemption is not helpful")  # Old schedulers never say so of size.
_SHORT_OF = "Insufficient "
_RULES = {
    "NodeAffinity": re.compile("node affinity"),
    "Taint": re.compile("taint"),
    "Volume": re.compile("PersistentVolumeClaim|persistent volume"),
    "VolumeElsewhere": re.compile("PersistentVolume's node affinity|volume node affinity"),
    "Claim": re.compile("cannot allocate all claims"),
}


@lru_cache(maxsize=256)
def parse_scheduler_message(message: str) -> SchedulerMessage:
    rules = tuple(rule for rule, words in _RULES.items() if words.search(message))
    if not (opening := _OPENING.search(message)):
        return SchedulerMessage(message, rules=rules)
    nodes = int(opening[1])
    whole, *counted = _OBJECTION.split(_AFTERTHOUGHT.split(opening[2])[0])
    objections = dict(zip(counted[1::2], map(int, counted[::2]), strict=True))
    if whole:  # Found before any node was looked at, such as a missing claim.
        objections[whole] = nodes
    texts = sorted(objections, key=lambda text: -objections[text])
    no_use = _NO_USE.search(message)
    return SchedulerMessage(
        message,
        brief=upper_first("; ".join(f"{t} ({objections[t]} of {nodes} nodes)" for t in texts)),
        insufficient=tuple(t.removeprefix(_SHORT_OF) for t in texts if t.startswith(_SHORT_OF)),
        rules=rules,
        hopeless=no_use is not None and int(no_use[1]) == nodes,
    )
