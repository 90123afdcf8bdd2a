"""Objects that the controller cannot create."""

import re
from collections.abc import Iterator

from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.quota import quota
from gpujob.sdk.insight.why.snapshot import Snapshot

_QUOTA = re.compile(r"exceeded quota: ([^,\s]+), (.*)")
_CLASH = re.compile(r"Cannot create (\S+) (\S+): one with that name exists, and (.*)")
_NAMESAKE = re.compile(r"Waiting for (\S+) (\S+), of an earlier job with this name")
_REFUSED = re.compile(r"Cannot (create|read) (\S+ [^\s:]+): (.*)", re.DOTALL)


def quota_in_the_way(message: str) -> str | None:
    return match[1] if (match := _QUOTA.search(message)) else None


def refusals(snapshot: Snapshot) -> Iterator[Finding]:
    message = snapshot.status.message
    if match := _QUOTA.search(message):
        yield quota(snapshot, match[1], match[2])
    elif match := _CLASH.match(message):
        kind, name, whose = match.groups()
        yield Finding(
            Topic.NAME_CLASH,
            f"It needs the name {name} for a {kind}, and that name is taken.",
            facts("Taken by", f"a {kind} that {whose}"),
            (
                Step("Submit the job under another name."),
                Step(
                    "Or delete that object, if it is not needed. The job then starts by itself.",
                    snapshot.command(f"kubectl describe {kind.lower()} {name}"),
                ),
            ),
        )
    elif match := _NAMESAKE.match(message):
        kind, name = match.groups()
        look = snapshot.command(f"kubectl describe {kind.lower()} {name}")
        yield Finding(
            Topic.NAME_CLASH,
            f"An earlier job with this name has left the {kind} {name} behind.",
            steps=(Step("It should go within its grace period. If not, see what holds it.", look),),
        )
    elif match := _REFUSED.match(message):
        yield Finding(
            Topic.REFUSED,
            f"The controller cannot {match[1]} {match[2]}.",
            facts("Server", match[3]),
            (Step("Remove the cause. The controller tries again at least every 30 s."),),
        )
