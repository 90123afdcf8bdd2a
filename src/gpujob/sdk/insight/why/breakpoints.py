"""Which ranks wait at a breakpoint. The others may well be blocked by them, and are not hung."""

from collections.abc import Iterator

from gpujob.api.reasons.messages import upper_first
from gpujob.api.reasons.stacks import name_ranks
from gpujob.api.units import format_indexes
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence


def at_breakpoints(evidence: Evidence) -> Iterator[Finding]:
    if not (found := evidence.breakpoints):
        return
    ranks = {each.rank for each in found}
    who = upper_first(name_ranks(format_indexes(ranks)))
    first = next((each for each in found if not each.attached), found[0])
    attach = f"gpujob attach {evidence.job.name}"
    task = f" --task {first.task}" if len({each.task for each in found}) > 1 else ""
    steps = [Step("Debug it.", evidence.command(f"{attach} --rank {first.rank}{task}"))]
    deadlines = [each.until for each in found if each.until]
    if len(deadlines) > 1:
        steps.append(Step("Let all go on.", f"echo continue | {evidence.command(attach)} --all"))
    attached = format_indexes({each.rank for each in found if each.attached})
    yield Finding(
        Topic.BREAKPOINT,
        f"{who} {'waits' if len(ranks) == 1 else 'wait'} at a breakpoint.",
        (
            *facts("At", *dict.fromkeys(str(each.at) for each in found)),
            *facts("Attached", attached and name_ranks(attached)),
            *facts("Goes on", f"in {evidence.until(min(deadlines))}" if deadlines else ""),
        ),
        tuple(steps),
        breakpoints=tuple(found),
    )
